#pragma once

#include <functional>

#include "fsdp/optimizer.h"
#include "train/lr_schedule.h"
#include "train/objective.h"

namespace sherd {

struct LoopOptions {
  int64_t steps = 1;
  /// Those that an earlier run took. They decide where the schedule and the data go on.
  int64_t steps_done = 0;
  /// Samples in a step, over all ranks. It need not divide evenly.
  int64_t batch_size = 1;
  /// The most samples in one forward on one rank.
  int64_t micro_batch_size = 1;
  LrSchedule schedule;
  bool shuffle = true;
  /// On a GPU, replays each step as one graph. The loss must then read no tensor on the host, and depend on
  /// nothing that changes but its inputs, the weights and random keys.
  bool replay = false;
  /// If set, runs after every `eval_every` steps, and after the last.
  std::function<Scores()> evaluate;
  int64_t eval_every = 0;
  /// If set, runs last in each step, and ends training early by returning false on all ranks.
  std::function<bool(int64_t step, const StepResult&)> after_step;
  /// If set, is asked on all ranks whether a GPU may be given the next step before `step` is reported. If it
  /// returns true, the report and `after_step` for that step must not use the model or end training. `Run`
  /// sets it.
  std::function<bool(int64_t step)> can_defer_report;
};

struct StepReport {
  /// From 1.
  int64_t step;
  StepResult result;
  double lr;
  /// Unix seconds, when the update had finished.
  double time;
  /// In this step, on this rank.
  CollectiveCounts collectives;
  /// The most tensor memory that any rank has held.
  int64_t peak_bytes;
  /// Empty on a step with no evaluation.
  Scores scores;
};

/// Checks the samples that training will draw, and the first ten thousand in any case, so that a bad one does
/// not end the run halfway. Collective.
void check_samples(Rank& rank, const Objective& objective, const LoopOptions& options);

/// Trains on all ranks, and reports each step on each of them. Throws if many steps in a row are not finite.
void train(Rank& rank, const Objective& objective, Optimizer& optimizer, const LoopOptions& options,
           const std::function<void(const StepReport&)>& report);

}  // namespace sherd
