#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/support/testing.h"

namespace sherd::test {
namespace {

TEST_CASE("the allocator never overlaps blocks, and merges them again") {
  struct Marked {
    Allocator::Block block;
    int64_t wanted;
    std::byte mark;
  };
  Allocator allocator({});
  std::vector<Marked> live;
  KeySequence keys{1};
  const auto release = [&](size_t index) {
    const auto [block, wanted, mark] = live[index];
    REQUIRE(std::count(block.data, block.data + wanted, mark) == wanted);
    allocator.release(block);
    live.erase(live.begin() + static_cast<int64_t>(index));
  };
  for (int round = 0; round < 2000; ++round) {
    const auto bytes = static_cast<int64_t>(1 + keys.next() % 5000);
    const auto& [block, wanted, mark] =
        live.emplace_back(allocator.allocate(bytes), bytes, static_cast<std::byte>(round));
    REQUIRE(reinterpret_cast<uintptr_t>(block.data) % Allocator::kAlignment == 0);
    std::fill_n(block.data, wanted, mark);
    while (!live.empty() && keys.next() % 5 < 2) release(keys.next() % live.size());
  }
  while (!live.empty()) release(keys.next() % live.size());

  const Allocator::Usage usage = allocator.usage();
  CHECK(usage.held == 0);
  allocator.release(allocator.allocate(usage.reserved));
  CHECK(allocator.usage().reserved == usage.reserved);
}

TEST_CASE("running out of memory is an error that gives the sizes") {
  Rank rank(stressed());
  rank.allocator()->set_limit(4096);
  const Tensor held = Tensor::empty({512}, fp32);
  check_contains(error_of([] { Tensor::empty({1024}, fp32); }), {"out of memory", "4096", "2048"});
  check_contains(error_of([] { Tensor::empty({int64_t{1} << 40, int64_t{1} << 40}, fp32); }),
                 {"no tensor can have"});
  CHECK(std::isnan(held.to_vector<float>().front()));
}

TEST_CASE("a rank with only shapes has no memory to poison") {
  const Rank rank({.stress = Delays{}, .shapes_only = true});
  CHECK(Tensor::empty({2}, fp32).to_vector<float>() == std::vector<float>{0, 0});
}

TEST_CASE("a shape can be formatted beside fmt's ranges") {
  CHECK(fmt::format("{}", Shape{2, 3}) == "[2, 3]");
}

TEST_CASE("views share elements and check their arguments") {
  const Rank rank;
  const Tensor matrix = Tensor::from<int32_t>({0, 1, 2, 3, 4, 5}, {2, 3});
  CHECK(matrix.view({-1, 2}).shape() == Shape{3, 2});
  CHECK(matrix.slice(0, {1, 2}).to_vector<int32_t>() == std::vector{3, 4, 5});
  CHECK(Array::of(matrix.transpose()).values == std::vector<double>{0, 3, 1, 4, 2, 5});
  CHECK(Array::of(matrix.slice(1, {2, 3}).expand({2, 2, 2})).values ==
        std::vector<double>{2, 2, 5, 5, 2, 2, 5, 5});
  CHECK(matrix.slice(1, {3, 3}).numel() == 0);

  check_contains(error_of([&] { matrix.view({4, -1}); }), {"[4, 1]", "[2, 3]"});
  check_contains(error_of([&] { matrix.slice(0, {0, 0}).view({0, -1}); }), {"[0, -1]", "any size"});
  check_contains(error_of([&] { matrix.transpose().view({6}); }), {"not contiguous"});
  check_contains(error_of([&] { matrix.slice(1, {2, 4}); }), {"outside dimension 1"});
  check_contains(error_of([&] { matrix.expand({2, 4}); }), {"do not broadcast"});
  check_contains(error_of([&] { matrix.to_vector<float>(); }), {"int32", "fp32"});
}

TEST_CASE("streams order their work by the tensors that it touches") {
  const Rank rank({.device = Device::cpu});
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Stream first(1, Delays{seed}), second(1, Delays{seed + 100});
    const Tensor counter = Tensor::from<int32_t>({0}, {1}), log = Tensor::empty({50}, int32);
    std::vector<int32_t> expected;
    for (int32_t round = 0; round < 50; ++round) {
      first.enqueue([&] { return Access{.writes = {counter}}; }, [=] { ++*counter.data<int32_t>(); });
      second.enqueue([&] { return Access{{counter}, {log}}; },
                     [=] { log.data<int32_t>()[round] = *counter.data<int32_t>(); });
      expected.push_back(round + 1);
    }
    REQUIRE(log.to_vector<int32_t>() == expected);
  }
}

TEST_CASE("work that depends on failed work does not run") {
  const Rank rank({.device = Device::cpu});
  Stream first(1, Delays{}), second(1, Delays{});
  const Tensor broken = Tensor::empty({1}, fp32);
  bool has_run = false;
  const Event before = first.record();
  first.enqueue([&] { return Access{.writes = {broken}}; }, [] { fail("no good"); });
  second.enqueue([&] { return Access{.reads = {broken}}; }, [&] { has_run = true; });
  CHECK(error_of([&] { second.synchronize(); }) == "no good");
  CHECK_FALSE(has_run);
  CHECK_NOTHROW(before.wait());
}

}  // namespace
}  // namespace sherd::test
