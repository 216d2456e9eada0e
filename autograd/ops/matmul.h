#pragma once

#include "autograd/variable.h"

namespace sherd {

/// [..., m, k] × [..., k, n], with the leading dimensions broadcast. If the dtypes differ, an fp32 operand is
/// rounded to the other's.
Variable matmul(const Variable& a, const Variable& b);

/// How a linear layer's weight is stored.
enum class WeightLayout : uint8_t {
  /// [outputs, inputs], as in PyTorch's Linear.
  output_major,
  /// [inputs, outputs], as in GPT-2.
  input_major,
};

/// Maps the last dimension of `x`, in the weight's dtype. Then adds the residual. Either it or the bias may
/// be absent. A checkpoint keeps its last result with a residual, as the next block would, and so skips
/// that product.
Variable linear(const Variable& x, const Variable& weight, const Variable& bias = {},
                WeightLayout layout = WeightLayout::output_major, const Variable& residual = {});

/// `gelu_tanh(linear(x, weight, bias, layout))`, with the activation in the matmul's kernel.
Variable linear_gelu_tanh(const Variable& x, const Variable& weight, const Variable& bias = {},
                          WeightLayout layout = WeightLayout::output_major);

}  // namespace sherd
