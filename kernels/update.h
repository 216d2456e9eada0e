#pragma once

#include "kernels/kernel.h"

// Optimizer updates, each in one pass over flat fp32 tensors. Whatever changes from step to step is in a
// tensor, so the host never waits to decide anything, and a recorded step can run again.
namespace sherd::kernels {

/// One rank's part of a step.
struct StepTotals {
  float loss_sum, weight;
  /// Of its part of the gradient.
  float norm;
};

struct StepVerdict {
  double loss = 0, weight = 0, grad_norm = 0;
  /// Normalises and clips the gradient on its way into an update.
  float gradient_scale = 0;
  /// Otherwise updates change nothing.
  bool is_applied = false;
  /// True if the verdict that this one replaced was not applied.
  bool follows_skipped_step = false;
};

struct JudgeStep {
  Tensor totals;   // fp32 [ranks, 3]: a `StepTotals` for each
  Tensor verdict;  // the bytes of a `StepVerdict`, which are those of the previous step until this runs
  double norm_type, clip_norm;

  Access access() const { return {{totals}, {verdict}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// The update of one flat buffer, whose parameters each have their own scalars.
struct UpdateOperands {
  static constexpr int64_t kSegmentAlignment = 8, kScalarCount = 8;

  struct Segment {
    /// In elements, and multiples of `kSegmentAlignment`.
    int64_t begin, size;
    /// Into `scalars`.
    int64_t row;
  };

  Access get_access(std::vector<Tensor> state) const {
    state.insert(state.end(), {weights, weight_copy});
    return {{gradient, scalars, verdict}, std::move(state)};
  }

  Tensor weights, gradient;
  /// Also gets the new weights, in its own dtype. It may be undefined.
  Tensor weight_copy;
  /// Elements outside them are not touched.
  std::vector<Segment> segments;
  /// fp32 [rows, 2, kScalarCount]. The middle index is `StepVerdict::follows_skipped_step`, which the host
  /// may not know yet when it queues the update.
  Tensor scalars;
  Tensor verdict;  // a `StepVerdict`
};

struct AdamWScalars {
  /// 1 - lr * weight_decay.
  float retention;
  /// 1 - beta1 and 1 - beta2, which lose digits if taken in fp32.
  float mean_gain, variance_gain;
  /// lr / (1 - beta1^t), and 1 / sqrt(1 - beta2^t).
  float step_size, deviation_correction;
  float epsilon;
};

struct AdamWUpdate {
  UpdateOperands operands;  // with `AdamWScalars`
  Tensor mean, variance;

  Access access() const { return operands.get_access({mean, variance}); }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct SgdScalars {
  float lr, momentum, weight_decay;
};

struct SgdUpdate {
  UpdateOperands operands;  // with `SgdScalars`
  Tensor velocity;          // absent without momentum

  Access access() const { return operands.get_access({velocity}); }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
