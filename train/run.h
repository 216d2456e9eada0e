#pragma once

#include <optional>

#include "fsdp/checkpoints.h"
#include "train/progress.h"
#include "train/run_folder.h"
#include "train/stop_signals.h"

namespace sherd {

struct RunOptions {
  /// Empty means a new folder under runs/. One that holds a run is refused, unless that is resumed.
  Path folder;
  /// Go on from the folder's newest whole checkpoint, if it has any.
  bool resume = false;
  bool saves = true;
  /// Steps between checkpoints. The default is a quarter of an hour.
  std::optional<int64_t> save_every;
  int64_t keep = CheckpointOptions().keep;
  /// If set, a new file for a Chrome trace. With `resume`, a name that is taken gets a number.
  Path trace;
};

/// Training in a folder, with metrics, progress, checkpoints, and a save when a signal asks it to stop.
/// Nothing is written before `begin`. All that is not const is collective.
class Run {
 public:
  static constexpr const char* kParent = "runs";

  Run(Rank& rank, RunOptions options);

  /// `restore`, `begin` and `take_steps` in turn.
  bool train(const Objective& objective, Optimizer& optimizer, const LoopOptions& loop);

  bool will_restore() const { return will_restore_; }
  /// Loads the checkpoint that the run goes on from, if any, and if `vet` does not throw.
  void restore(Optimizer& optimizer, int64_t last_step, const Checkpoints::Vet& vet = {});
  /// `options_file` is TOML to keep with the run, if there is any.
  void begin(const std::string& options_file = "");
  /// Returns false if a signal or `loop.after_step` stopped it. The first rank's notes go into each
  /// checkpoint.
  bool take_steps(const Objective& objective, Optimizer& optimizer, LoopOptions loop, const Workload& work,
                  const Notes& notes = {});

  const RunPaths& paths() const { return paths_; }
  int64_t steps_done() const { return steps_done_; }
  /// Prints a line, on the first rank only.
  void say(const std::string& text) const;

 private:
  Rank& rank_;
  RunOptions options_;
  RunPaths paths_;
  /// On the first rank. If no folder was named, only once writing has begun.
  std::optional<RunFolder> folder_;
  std::optional<DeferredStopSignals> signals_;
  bool will_restore_ = false;
  int64_t steps_done_ = 0;
};

}  // namespace sherd
