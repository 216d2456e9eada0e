// libFuzzer's entry point, for the parser that $SHERD_PARSER names.

#include <array>
#include <cstdlib>

#include "runtime/rank.h"
#include "tests/fuzz/parsers.h"

namespace {

[[gnu::section("__libfuzzer_extra_counters")]] std::array<uint8_t, 1 << 16> counters;
uintptr_t last_block = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the tools choose these names
extern "C" {

int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*test)(const char* data, size_t size));

int LLVMFuzzerTestOneInput(const char* data, size_t size) try {
  static const sherd::Rank rank({.threads = 1});
  static const std::string parser = std::getenv("SHERD_PARSER");
  last_block = 0;
  sherd::test::parse_as(parser, {data, size});
  return 0;
} catch (const sherd::InputError&) {
  return 0;
}

/// GCC reports each basic block by a call, where libFuzzer expects Clang's counters. This counts the edges.
[[gnu::no_sanitize("address", "undefined")]] void __wrap___sanitizer_cov_trace_pc() {
  const auto block = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  ++reinterpret_cast<uint8_t*>(&counters)[(block ^ last_block) % sizeof counters];
  last_block = block >> 1;
}

// libFuzzer has no use for comparisons of floating-point numbers.
void __sanitizer_cov_trace_cmpf(float /*a*/, float /*b*/) {}
void __sanitizer_cov_trace_cmpd(double /*a*/, double /*b*/) {}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

int main(int argc, char** argv) { return LLVMFuzzerRunDriver(&argc, &argv, LLVMFuzzerTestOneInput); }
