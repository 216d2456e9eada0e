#pragma once

#include "kernels/kernel.h"

namespace sherd::kernels {

/// The softmax of each row, or its logarithm.
struct Softmax {
  Tensor input, output;  // [rows, width]
  bool logarithm = false;

  Access access() const { return {{input}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct SoftmaxBackward {
  Tensor output, d_output, d_input;
  bool logarithm = false;

  Access access() const { return {{output, d_output}, {d_input}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// A row with this target has no loss and no gradient.
inline constexpr int32_t kIgnoredTarget = -100;

inline constexpr std::string_view kBadTarget = "cross-entropy: target {} is not one of the {} classes";

/// Each row's loss, and its gradient too if `d_logits` is present. Throws if a target is out of range.
struct CrossEntropy {
  Tensor logits;    // [rows, classes], with any row stride
  Tensor targets;   // int32 [rows]
  Tensor losses;    // fp32 [rows]
  Tensor d_losses;  // fp32 [rows], with any stride
  Tensor d_logits;  // laid out like the logits, which it may overwrite

  Access access() const { return {{logits, targets, d_losses}, {losses, d_logits}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
