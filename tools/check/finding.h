#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/rank.h"

// The parts of `sherd check`. Each is collective, and reports the same findings on every rank.
namespace sherd {

struct Finding {
  bool has_passed() const { return !error || *error <= limit; }

  std::string name;
  /// The worst on any rank, and the most that passes.
  std::optional<double> error;
  double limit = 0;
  /// The slowest rank's, with its unit.
  std::string rate;
  /// For a kernel, the paths that its launches took. For a failure that threw, its message.
  std::string detail;
};

using Report = std::function<void(const Finding&)>;

/// Every op and its gradient, in each dtype, against a reference in double precision. On a GPU, also the
/// paths that the first rank's kernels took.
void check_ops(Rank& rank, const Report& report);
/// A few steps of small models, sharded over the ranks, against one CPU rank.
void check_training(Rank& rank, const Report& report);
void measure_kernels(Rank& rank, const Report& report);
void check_and_measure_collectives(Rank& rank, const Report& report);

/// Calls `measure_error`, and reports its worst result on any rank. If it throws, the error is infinite.
void report_error(Rank& rank, const Report& report, const std::string& name, double limit,
                  const std::function<double()>& measure_error);

inline double worst_of_ranks(Rank& rank, const std::string& label, double own) {
  return std::ranges::max(rank.communicator().gather_values(label, std::vector{own}));
}

}  // namespace sherd
