#pragma once

#include "kernels/kernel.h"

namespace sherd::kernels {

/// left × right + bias + addend, accumulated in fp32, for one pair of matrices or a batch of them. The inputs
/// share a dtype, and the output has that or fp32. An input's rows or its columns are contiguous, as are the
/// output's rows.
struct Matmul {
  Tensor left;         // [m, k] or [batch, m, k]
  Tensor right;        // [k, n] or [batch, k, n]
  Tensor bias;         // [n], or absent
  Destination output;  // [m, n] or [batch, m, n]
  // These two may be undefined. They have the output's dtype, shape and strides, and it must not accumulate.
  Tensor addend;
  Tensor gelu_output;  // gets `UnaryOp::gelu_tanh` of the output

  Access access() const { return {{left, right, bias, addend}, {output.tensor, gelu_output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// The matrix in a tensor's last two dimensions has contiguous rows, or if transposed columns, this far
/// apart.
struct MatrixLayout {
  int64_t stride;
  bool is_transposed;
};

inline MatrixLayout layout_of(const Tensor& tensor) {
  if (tensor.strides()[-1] != 1 && tensor.size(-1) != 1) return {tensor.strides()[-1], true};
  return {tensor.size(-2) == 1 ? tensor.size(-1) : tensor.strides()[-2], false};
}

/// Whether the current rank's device multiplies the dtype in hardware. Other dtypes work, at the speed of
/// fp32.
bool has_native_matmul(DType dtype);

}  // namespace sherd::kernels
