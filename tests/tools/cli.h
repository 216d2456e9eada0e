#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "runtime/json.h"
#include "tests/support/testing.h"

namespace sherd::test {

/// AddressSanitizer takes memory and address space of its own, so a test can neither measure nor limit them.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kWatchesAddresses = true;
#else
inline constexpr bool kWatchesAddresses = false;
#endif

using Words = std::vector<std::string>;

/// Splits at spaces. Paths, which may hold some, are added as words of their own.
inline Words words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

inline Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

inline Finished sherd_cli(const Words& arguments, int mpi_ranks = 0) {
  return run_process(Words{"tools/sherd"} + arguments, mpi_ranks);
}

/// One field of each line of a run's metrics that has it.
inline std::vector<double> metric(const Path& run, const std::string& field) {
  std::istringstream lines(read_file(run / "metrics.jsonl"));
  std::vector<double> values;
  for (std::string line; std::getline(lines, line);) {
    if (const Json step = Json::parse(line); step.contains(field))
      values.push_back(step[field].get<double>());
  }
  return values;
}

inline double difference(const std::vector<double>& actual, const std::vector<double>& expected) {
  return relative_error({{std::ssize(actual)}, actual}, {{std::ssize(expected)}, expected});
}

/// Requires exit status 2, with one error that has each of the parts.
inline void check_refused(const Finished& run, std::initializer_list<std::string_view> parts) {
  INFO(run.err);
  CHECK(run.status == 2);
  CHECK(run.err.starts_with("error: "));
  CHECK(run.err.rfind("error: ") == 0);
  check_contains(run.err, parts);
}

}  // namespace sherd::test
