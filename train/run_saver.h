#pragma once

#include <chrono>

#include "fsdp/checkpoints.h"

namespace sherd {

/// Saves a run now and then, at its end, and when a signal asks any rank to stop.
class RunSaver {
 public:
  struct Options {
    int64_t last_step = 0;
    /// Steps between checkpoints. Without it, the clock decides.
    std::optional<int64_t> every;
    std::chrono::duration<double> interval = std::chrono::minutes(15);
    int64_t keep = CheckpointOptions().keep;
    Notes notes;
    /// For what must be on disk before a checkpoint is.
    std::function<void()> before_save = [] {};
  };

  RunSaver(Optimizer& optimizer, const Path& folder, Options options);

  /// Returns whether to go on. If not, or after the last step, this step is on disk. Collective.
  bool after_step(int64_t step, const StepResult& result, bool wants_to_stop = false);
  /// If this returns true, `after_step(step)` neither saves nor stops. Collective.
  bool can_defer_report(int64_t step);

 private:
  using Clock = std::chrono::steady_clock;

  struct Votes {
    bool stops = false, is_due = false;
  };

  Votes gather_votes(int64_t step, bool requests_stop) const;

  Options options_;
  Checkpoints checkpoints_;
  Clock::time_point saved_at_ = Clock::now();
  Clock::time_point step_ended_at_ = Clock::now();
  Clock::duration step_duration_ = Clock::duration::max();
  bool is_due_ = false;
  int64_t deferred_step_ = 0;
};

}  // namespace sherd
