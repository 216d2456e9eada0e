#pragma once

#include "kernels/kernel.h"

namespace sherd::kernels {

/// LayerNorm of each row, or RMSNorm if not `centered`. With a residual, it normalises input + residual, and
/// keeps that in `sum`.
struct Norm {
  Tensor input, residual;  // [rows, width]; the residual may be absent
  Tensor weight, bias;     // [width]; the bias may be absent
  Tensor sum, output;      // [rows, width]
  Tensor statistics;       // fp32 [rows, 2]: the mean, and the inverse of the deviation
  float epsilon;
  bool centered;

  Access access() const { return {{input, residual, weight, bias}, {sum, output, statistics}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct NormBackward {
  Tensor input;  // what was normalised: the sum, if there was a residual
  Tensor weight, statistics;
  Tensor d_output, d_sum;  // d_sum may be absent, and is added to d_input
  Tensor d_input;
  Destination d_weight, d_bias;
  bool centered;
  Tensor row_sum;  // fp32 [width], which gets the sum of the rows of d_input; it may be undefined

  Access access() const {
    return {{input, weight, statistics, d_output, d_sum}, {d_input, d_weight.tensor, d_bias.tensor, row_sum}};
  }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
