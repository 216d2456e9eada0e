#include <numeric>

#include "kernels/algebra.h"
#include "runtime/replay.h"
#include "testing/collectives.h"
#include "tests/emulator/emulator.h"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

using emulator::With;

/// Where a rank runs, or why it cannot.
std::string start(Device device, const char* visible) {
  setenv("CUDA_VISIBLE_DEVICES", visible, 1);
  std::string name;
  const std::string error = error_of([&] { name = Rank({.device = device}).device_name(); });
  unsetenv("CUDA_VISIBLE_DEVICES");
  return name.empty() ? error : name;
}

TEST_CASE("without a GPU a job runs on the CPU, unless it was meant to have one") {
  CHECK(start(Device::automatic, "0") == "Emulator (GPU 0)");
  CHECK(start(Device::cpu, "0") == "cpu");
  {
    const With none({.devices = 0, .driver = 0});
    CHECK(start(Device::automatic, "") == "cpu");
    check_contains(start(Device::cuda, ""), {"input: --device cuda", "no NVIDIA driver"});
    check_contains(start(Device::automatic, "0"), {"input: CUDA_VISIBLE_DEVICES", "--device cpu"});
  }
  {
    const With old_driver({.driver = 12040});
    check_contains(start(Device::automatic, "0"), {"CUDA 12.4", "needs 13"});
  }
  const With old_gpu({.major = 7});
  check_contains(start(Device::automatic, "0"), {"compute capability 7.0", "--device cpu"});
}

TEST_CASE("each rank takes the GPU of its place on the host, and a rank inside it the same") {
  const auto names = on_ranks(3, [](Rank& rank) { return rank.device_name() + Rank().device_name(); });
  CHECK(names[2] == "Emulator (GPU 2)Emulator (GPU 2)");
}

TEST_CASE("a full GPU gives back what is idle, and then an error with sizes and flags") {
  const With small({.memory_bytes = 200 << 20});
  const int64_t before = emulator::counts().device_bytes;
  {
    const Rank rank;
    const Tensor held = Tensor::empty({100}, fp32);
    for (const int64_t megabytes : {70, 100, 130}) Tensor::empty({megabytes << 20}, uint8);
    check_contains(
        error_of([] { Tensor::empty({150 << 20}, uint8); }),
        {"out of memory", "157286400", "209715200", "Emulator", "--micro-batch-size", "--recompute"});
  }
  CHECK(emulator::counts().device_bytes == before);
}

TEST_CASE("uploads of any size arrive whole, however far ahead the host is") {
  const Rank rank;
  std::vector<int32_t> values(5'000'001);
  std::iota(values.begin(), values.end(), 0);
  const Tensor first = Tensor::from(values, {std::ssize(values)});
  const std::vector<int32_t> reversed(values.rbegin(), values.rend());
  const Tensor second = Tensor::from(reversed, first.shape());
  CHECK((first.to_vector<int32_t>() == values && second.to_vector<int32_t>() == reversed));
}

TEST_CASE("memory that a collective still reads is not used again") {
  const auto sums = on_ranks(2, [](Rank& rank) {
    std::vector<Tensor> results;
    for (int round = 0; round < 100; ++round) {
      rank.communicator().reduce_scatter("a sum", kernels::full({128}, round),
                                         results.emplace_back(Tensor::empty({64}, fp32)),
                                         kernels::rank_order_sum(fp32, 1, false));
    }
    double total = 0;
    for (const Tensor& result : results) total += kernels::to_floats(result).back();
    return total;
  });
  CHECK(sums == std::vector<double>{9900, 9900});
}

TEST_CASE("collectives go through NCCL, or by copies between ranks that share a GPU") {
  for (const int devices : {3, 1}) {
    const With machine({.devices = devices});
    const int64_t before = emulator::counts().collectives;
    const auto errors =
        on_ranks(3, [](Rank& rank) { return collectives_error(rank, 77) + collectives_error(rank, 0); });
    CHECK(errors == std::vector<double>(3));
    CHECK((emulator::counts().collectives > before) == (devices == 3));
    CHECK(emulator::counts().communicators == 0);
  }
}

TEST_CASE("a collective that never ends, or fails, is aborted on every rank") {
  const auto gather = [] {
    launch({.simulated_ranks = 3, .rank = {.timeout_seconds = 2}},
           [](Rank& rank) { kernels::stack_ranks("x", kernels::full({}, rank.index())); });
  };
  {
    const With stuck({.stalled_device = 1});
    check_contains(error_of(gather), {"gave up waiting", "2 s"});
  }
  const With cut_off({.network_is_down = true});
  check_contains(error_of(gather), {"NCCL", "network error"});
  CHECK(emulator::counts().communicators == 0);
}

TEST_CASE("a collective that is stuck in a graph, or behind a wait on the host, ends with an error too") {
  const With machine({});
  const auto stall = [](Rank& rank) {
    rank.synchronize();
    rank.communicator().barrier("before the stall");
    if (rank.index() == 0) emulator::settings().stalled_device = 1;
    rank.communicator().barrier("after it");
  };
  const auto gather = [] { kernels::stack_ranks("x", kernels::full({}, 1)); };
  const auto error_in = [](const std::function<void(Rank&)>& body) {
    emulator::settings().stalled_device = -1;
    return error_of([&] { on_ranks(2, body, {.timeout_seconds = 1}); });
  };
  const auto in_graph = [&](Rank& rank) {
    Replay replay(rank);
    for (int run = 0; run < 3; ++run) replay.run("", gather);
    stall(rank);
    replay.run("", gather);
  };
  const auto on_host = [&](Rank& rank) {
    stall(rank);
    gather();
    require(rank.index() == 0, "a fault on the host");
    rank.communicator().barrier("the next");
  };
  check_contains(error_in(in_graph), {"gave up waiting"});
  check_contains(error_in(on_host), {"a fault on the host"});
  CHECK(emulator::counts().communicators == 0);
}

TEST_CASE("a trace on a GPU has the device times, the bytes and the path of each kernel") {
  Rank rank;
  rank.trace().start(rank.gpu());
  const Tensor output = kernels::copy(kernels::full({64}, 1), bf16);
  const std::vector<Trace::Entry> entries = rank.trace().take();
  REQUIRE(entries.size() == 2);
  CHECK((entries[0].timestamps && entries[1].timestamps));
  CHECK(entries[0].end >= entries[0].begin);
  CHECK(entries[1].begin >= entries[0].end);
  CHECK(entries[1].name == "Copy");
  CHECK(entries[1].bytes == 64 * (4 + 2));
  CHECK(entries[1].path == "specialized");
}

}  // namespace
}  // namespace sherd::test
