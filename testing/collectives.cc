#include "testing/collectives.h"

#include "kernels/algebra.h"
#include "testing/array.h"

namespace sherd::test {
namespace {

/// Small whole numbers, different on each rank, whose sums are exact.
std::vector<float> values_of(int rank, int64_t count) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(i % 1009 + int64_t{2000} * (rank % 3) + rank % 7);
  return values;
}

}  // namespace

double collectives_error(Rank& rank, int64_t block) {
  Communicator& communicator = rank.communicator();
  const int size = rank.world_size();
  const Range mine{rank.index() * block, (rank.index() + 1) * block};
  const auto fresh = [&] { return Tensor::from(values_of(rank.index(), block * size), {block * size}); };

  std::vector<float> gathered, summed(block, 1);
  for (int peer = 0; peer < size; ++peer) {
    const std::vector<float> theirs = values_of(peer, block * size);
    gathered.insert(gathered.end(), theirs.begin() + peer * block, theirs.begin() + (peer + 1) * block);
    for (int64_t i = 0; i < block; ++i) summed[i] += theirs[mine.begin + i] / 2;
  }

  const Tensor whole = fresh(), sum = kernels::full({block}, 1), shared = fresh();
  communicator.all_gather("whole", whole);
  communicator.reduce_scatter("sum", fresh(), sum, kernels::rank_order_sum(fp32, 0.5, true));
  communicator.broadcast("shared", shared, size - 1);
  const auto error = [](const Tensor& actual, const std::vector<float>& expected) {
    return relative_error(Array::of(actual), {actual.shape(), {expected.begin(), expected.end()}});
  };
  return std::max({error(whole, gathered), error(sum, summed),
                   error(shared, values_of(size - 1, block * size)),
                   std::abs(communicator.sum_values("ranks", {2.0 * rank.index()})[0] - size * (size - 1))});
}

}  // namespace sherd::test
