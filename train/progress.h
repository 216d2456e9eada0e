#pragma once

#include <chrono>
#include <cstdio>
#include <string>

#include "train/loop.h"

namespace sherd {

/// As in "loss 0.3125  top1 0.8875".
std::string describe_scores(const Scores& scores);

/// What the steps of a run amount to.
struct Workload {
  int64_t steps = 0;
  /// A step works through `items_per_step` of `item`, such as 1024 "tokens".
  int64_t items_per_step = 0;
  std::string item;
  /// The model's arithmetic in a step, and how much of it all ranks together could do in a second.
  double flops_per_step = 0, peak_flops = 0;
};

/// Shows a run's loss, speed, time left and memory: as a bar on a terminal, and otherwise as a line now and
/// then.
class Progress {
 public:
  Progress(FILE* out, Workload work);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(const StepReport& report);

 private:
  using Clock = std::chrono::steady_clock;

  void announce(int64_t step, const std::string& text);
  std::string describe(const StepReport& report, double seconds_per_step) const;
  void draw_bar(double done, const std::string& text);

  FILE* out_;
  bool is_terminal_;
  Workload work_;
  int64_t steps_seen_ = 0;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
  bool is_line_open_ = false;
  /// Of the step before.
  std::string fault_;
};

}  // namespace sherd
