#pragma once

#include "kernels/kernel.h"

// BatchNorm over the rows of [rows, channels], in steps, so that ranks can exchange sums between them.
// Moments, statistics and sums are fp32.
namespace sherd::kernels {

struct ChannelMoments {
  Tensor input;
  Tensor moments;  // [3, channels]: the count, the mean, and the sum of squared deviations

  Access access() const { return {{input}, {moments}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Merges the moments of a batch's parts, and moves the running averages towards the result, unless the batch
/// is empty or not finite. Without moments, takes the statistics from the running averages instead.
struct ChannelStatistics {
  Tensor moments;                         // [parts, 3, channels], or absent
  Tensor running_mean, running_variance;  // [channels]
  Tensor statistics;                      // [3, channels]: 1 / count or 0, the mean, and 1 / deviation
  float momentum, epsilon;

  Access access() const { return {{moments}, {running_mean, running_variance, statistics}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Normalises, scales and shifts, then adds the residual if there is one, and then applies ReLU if asked.
struct BatchNorm {
  Tensor input, statistics, weight, bias, residual, output;
  bool relu;

  Access access() const { return {{input, statistics, weight, bias, residual}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct BatchNormBackwardSums {
  Tensor input, statistics;
  Tensor output;  // absent without ReLU
  Tensor d_output;
  Tensor sums;  // [2, channels]: the gradients of the bias and of the weight

  Access access() const { return {{input, statistics, output, d_output}, {sums}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct BatchNormBackward {
  Tensor input, statistics, weight;
  Tensor output;  // absent without ReLU
  Tensor d_output;
  Tensor sums;                 // over the whole batch
  Tensor d_input, d_residual;  // either may be absent

  Access access() const {
    return {{input, statistics, weight, output, d_output, sums}, {d_input, d_residual}};
  }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
