#pragma once

#include "autograd/variable.h"
#include "kernels/elementwise.h"

namespace sherd {

Variable abs(const Variable& x);
Variable exp(const Variable& x);
Variable log(const Variable& x);
Variable sqrt(const Variable& x);
Variable tanh(const Variable& x);
Variable sigmoid(const Variable& x);
Variable softplus(const Variable& x);
Variable relu(const Variable& x);
Variable silu(const Variable& x);
/// The exact GELU, and the approximation by tanh that GPT-2 uses.
Variable gelu(const Variable& x);
Variable gelu_tanh(const Variable& x);

/// silu(gate) * up, where the last dimension holds the gate and then `up`.
Variable swiglu(const Variable& gate_and_up);

Variable softmax(const Variable& x, int dim = -1);
Variable log_softmax(const Variable& x, int dim = -1);

/// Zeroes each element with probability `rate`, and scales the others to keep the mean. No mask is stored.
Variable dropout(const Variable& x, double rate);

/// For fused ops: records `output`, which another kernel has computed, as the result of `op` on `x`.
Variable record_unary(const char* name, kernels::UnaryOp op, const Variable& x, const Tensor& output);

}  // namespace sherd
