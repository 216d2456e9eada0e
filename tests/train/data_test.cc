#include <algorithm>
#include <cmath>
#include <csignal>
#include <numeric>

#include "tests/support/testing.h"
#include "train/lr_schedule.h"
#include "train/sample_order.h"
#include "train/stop_signals.h"

namespace sherd::test {
namespace {

TEST_CASE("each epoch is a new permutation") {
  for (const int64_t count : {1, 2, 16, 17, 1000}) {
    const auto epoch = [&](int64_t number, std::optional<uint64_t> key) {
      std::vector<int64_t> samples(count);
      for (int64_t i = 0; i < count; ++i) samples[i] = SampleOrder(count, key)[number * count + i];
      return samples;
    };
    std::vector<int64_t> in_order(count);
    std::iota(in_order.begin(), in_order.end(), 0);
    CHECK(epoch(3, std::nullopt) == in_order);
    CHECK(std::ranges::is_permutation(epoch(1, 7), in_order));
    if (count < 16) continue;
    CHECK(epoch(0, 7) != epoch(1, 7));
    CHECK(epoch(0, 7) != epoch(0, 8));
  }
}

TEST_CASE("the learning rate warms up and then decays") {
  const auto rates = [](Decay decay) {
    return Array::generate({6}, [&](const Shape& at) { return LrSchedule{8, decay, 2}.at(at[0] + 1, 6); });
  };
  CHECK(rates(Decay::constant).values == std::vector<double>{4, 8, 8, 8, 8, 8});
  CHECK(rates(Decay::linear).values == std::vector<double>{4, 8, 8, 6, 4, 2});
  CHECK(relative_error(rates(Decay::cosine), {{6}, {4, 8, 8, 4 + std::sqrt(8), 4, 4 - std::sqrt(8)}}) <
        1e-15);
}

TEST_CASE("signals are deferred only for a while, and a request does not outlast that") {
  const auto before = std::signal(SIGUSR1, SIG_IGN);
  {
    const DeferredStopSignals deferred;
    std::raise(SIGUSR1);
    CHECK(is_stop_requested());
  }
  CHECK(!is_stop_requested());
  CHECK(std::signal(SIGUSR1, before) == SIG_IGN);
}

}  // namespace
}  // namespace sherd::test
