#pragma once

#include <map>
#include <optional>

#include "runtime/file.h"
#include "runtime/rank.h"

namespace sherd {

/// Traces every rank into one file in Chrome's format, which Perfetto opens, even if the run was cut short.
/// Making it, and ending a step, are collective.
class TraceFile {
 public:
  /// Traces for as long as it lives. The file must be new.
  TraceFile(Rank& rank, const Path& path);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile() { rank_.trace().stop(); }

  /// Writes what the ranks did since the last call.
  void end_step(int64_t step);
  void finish();
  /// This rank's time and bandwidth by op, in a mean step. The first step warms up, and counts only if it is
  /// the only one.
  std::string table() const;

 private:
  struct Total {
    double seconds = 0;
    int64_t calls = 0, bytes = 0;
  };

  /// A GPU's collectives, and the host's waits, take place while its kernels run.
  bool overlaps_kernels(Trace::Kind kind) const {
    return rank_.gpu() != nullptr && (kind == Trace::Kind::collective || kind == Trace::Kind::wait);
  }

  Rank& rank_;
  std::optional<OutputFile> file_;
  double origin_, step_began_;
  int64_t steps_ = 0;
  /// Of the steps in `totals_`.
  double seconds_ = 0;
  std::map<std::string, Total> totals_;
};

}  // namespace sherd
