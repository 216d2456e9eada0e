#include "autograd/ops/collectives.h"

#include <algorithm>

#include "autograd/record.h"

namespace sherd {
namespace {

/// Collectives take equal blocks, so each rank's rows are padded to the most that any has.
struct Blocks {
  explicit Blocks(const std::vector<int64_t>& counts) : rows(std::ranges::max(counts)) {
    for (const int64_t count : counts) {
      const int64_t begin = joined.empty() ? 0 : joined.back().end;
      joined.push_back({begin, begin + count});
    }
  }

  int64_t size() const { return std::ssize(joined); }
  Range padded(int64_t rank) const { return Range{0, joined[rank].size()}.shifted(rank * rows); }

  int64_t rows;
  std::vector<Range> joined;
};

}  // namespace

Gathered all_gather(const Variable& x) {
  Rank& rank = Rank::current();
  if (rank.world_size() == 1) return {x, {0, x.size(0)}};
  const Collective collective;
  const std::string label = fmt::format("all_gather of {} rows of {}", x.dtype(), x.shape().without(0));
  const Blocks blocks(rank.communicator().gather_values(label, std::vector{x.size(0)}));

  const Tensor padded = kernels::zeros(x.shape().with(0, blocks.size() * blocks.rows), x.dtype());
  kernels::deposit(x.tensor(), {padded.slice(0, blocks.padded(rank.index()))});
  rank.communicator().all_gather(label, padded);
  const Tensor output = Tensor::empty(x.shape().with(0, blocks.joined.back().end), x.dtype());
  for (int64_t peer = 0; peer < blocks.size(); ++peer) {
    kernels::deposit(padded.slice(0, blocks.padded(peer)), {output.slice(0, blocks.joined[peer])});
  }

  const auto backward = [&rank, blocks, label, shape = padded.shape()](Gradients& g, const Tensor& d_output) {
    const Tensor d_padded = kernels::zeros(shape, d_output.dtype()),
                 sum = Tensor::empty(shape.with(0, blocks.rows), fp32);
    for (int64_t peer = 0; peer < blocks.size(); ++peer) {
      kernels::deposit(d_output.slice(0, blocks.joined[peer]), {d_padded.slice(0, blocks.padded(peer))});
    }
    rank.communicator().reduce_scatter(label, d_padded, sum,
                                       kernels::rank_order_sum(d_padded.dtype(), 1, false));
    g.add(0, sum.slice(0, {0, blocks.joined[rank.index()].size()}));
  };
  return {collective.record("all_gather", output, {x}, backward), blocks.joined[rank.index()]};
}

}  // namespace sherd
