// A job for communicator_test.cc, which runs it on every transport: collectives_program TRANSPORT ACTION.

#include <atomic>
#include <chrono>
#include <thread>

#include "kernels/algebra.h"
#include "runtime/launch.h"
#include "testing/collectives.h"

namespace sherd {
namespace {

/// Four ranks as two groups, of neighbours and then of ranks that are two apart.
void check_groups(Rank& rank, int64_t block) {
  Communicator& communicator = rank.communicator();
  const int me = rank.index();
  for (const auto& [groups, first, second] :
       {std::tuple{Groups{2}, me & 2, me | 1}, {Groups{2, 2}, me & 1, me | 2}}) {
    const auto fresh = [&] { return kernels::full({2 * block}, me, bf16); };
    const Tensor whole = fresh(), sum = Tensor::empty({block}, fp32), shared = fresh();
    communicator.all_gather("whole", whole, groups);
    communicator.reduce_scatter("sum", fresh(), sum, kernels::rank_order_sum(bf16, 1, false), groups);
    communicator.broadcast("shared", shared, 1, groups);
    const auto is_all = [&](const Tensor& tensor, int value) {
      return kernels::to_floats(tensor) == std::vector(tensor.numel(), static_cast<float>(value));
    };
    require(is_all(whole.slice(0, {0, block}), first) && is_all(whole.slice(0, {block, 2 * block}), second) &&
                is_all(sum, first + second) && is_all(shared, second),
            "wrong result in groups {} apart", groups.spacing);
  }
}

void act(Rank& rank, std::string_view action) {
  const bool is_last = rank.index() == rank.world_size() - 1;
  if (action == "collectives") {
    for (const int64_t block : {0, 1, 77, 700'001})
      require(test::collectives_error(rank, block) == 0, "wrong result for {}",
              block);  // the last takes several pieces
    for (const int64_t block : {3, 700'001}) check_groups(rank, block);
  } else if (action == "disagree") {
    rank.communicator().all_gather(is_last ? "second unit" : "third unit",
                                   kernels::zeros({rank.world_size()}));
  } else if (action == "bad input") {
    require<InputError>(!is_last, "the last rank's file is wrong");
    rank.communicator().barrier("later");
  } else if (action == "stall") {
    if (is_last) std::this_thread::sleep_for(std::chrono::hours(1));
    rank.communicator().barrier("a meeting");
  }
}

}  // namespace
}  // namespace sherd

int main(int /*argc*/, char** argv) {
  const std::string_view transport = argv[1], action = argv[2];
  sherd::LaunchOptions options{.simulated_ranks = transport == "threads" ? 4 : 0,
                               .shared_window = transport == "window"};
  options.rank = {.timeout_seconds = action == "stall" ? 1.0 : 60, .stress = sherd::Delays{}};
  return sherd::run_program([&] {
    std::atomic<bool> has_last_rank = false;
    sherd::launch(options, [&](sherd::Rank& rank) {
      if (rank.index() == rank.world_size() - 1) has_last_rank = true;
      sherd::act(rank, action);
    });
    sherd::require(action != "fail afterwards" || !has_last_rank, "the last process failed afterwards");
  });
}
