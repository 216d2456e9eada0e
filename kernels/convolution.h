#pragma once

#include "kernels/kernel.h"

// Images are channels-last: [batch, height, width, channels].
namespace sherd::kernels {

struct ConvolutionSpec {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t groups = 1;
};

/// All tensors have one dtype.
struct Convolution {
  ConvolutionSpec spec;
  Tensor input;
  Tensor weight;  // [output channels, input channels / groups, height, width]
  Tensor output;

  Access access() const { return {{input, weight}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct ConvolutionBackwardInput {
  ConvolutionSpec spec;
  Tensor weight, d_output, d_input;

  Access access() const { return {{weight, d_output}, {d_input}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct ConvolutionBackwardWeight {
  ConvolutionSpec spec;
  Tensor input, d_output;
  Destination d_weight;  // fp32

  Access access() const { return {{input, d_output}, {d_weight.tensor}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Square windows. Padding never wins a maximum, and counts as zero in an average.
struct PoolSpec {
  /// What the window at `position` covers of a side of `length` pixels.
  constexpr Range window(int64_t position, int64_t length) const {
    return Range{0, size}.shifted(position * stride - padding).overlap({0, length});
  }

  int64_t size;
  int64_t stride;
  int64_t padding;
  bool is_max;
};

struct Pool {
  PoolSpec spec;
  Tensor input, output;

  Access access() const { return {{input}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Of equal maxima, the first gets the gradient. An average needs neither the input nor the output.
struct PoolBackward {
  PoolSpec spec;
  Tensor input, output, d_output, d_input;

  Access access() const { return {{input, output, d_output}, {d_input}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
