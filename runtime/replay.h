#pragma once

#include <functional>
#include <string>

#include "runtime/rank.h"

namespace sherd {

/// Runs the same GPU work again and again, as one graph once it has settled, so that the host launches
/// nothing more. Random ops get fresh keys each time. On the CPU, and on a GPU that simulated ranks share, it
/// just calls the work.
class Replay {
 public:
  explicit Replay(Rank& rank) : rank_(rank) {}

  /// Has the effect of `work` on tensors, but may not call it. So `work` must not read tensors on the host,
  /// and may depend only on `signature` and on the elements of tensors that outlive it. Returns whether
  /// `work` was called. Collective, and the ranks must agree on `label`.
  bool run(const std::string& signature, const std::function<void()>& work,
           std::string_view label = "replaying a step");
  /// Like `run`, but does not wait. Until later work has been waited for, the host must not read offloaded
  /// tensors that `work` writes.
  bool start(const std::string& signature, const std::function<void()>& work, std::string_view label);

 private:
  void launch(uint64_t first_key);

  Rank& rank_;
  /// Each stands for a signature together with the tensors that were alive.
  uint64_t last_state_ = 0, recorded_state_ = 0;
  std::unique_ptr<GpuGraph> graph_;
  /// How many runs in a row have repeated the state of the run before, and how many must before a recording.
  int64_t repeat_count_ = 0, required_repeat_count_ = 1;
  /// Of the current graph.
  int64_t launch_count_ = 0;
  /// The draws that the recorded work made from the rank's keys.
  uint64_t first_draw_ = 0, draws_ = 0;
};

}  // namespace sherd
