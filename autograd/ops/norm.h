#pragma once

#include <utility>

#include "autograd/variable.h"

namespace sherd {

struct NormOptions {
  /// LayerNorm subtracts the mean, and RMSNorm does not.
  bool centered = true;
  double epsilon = 1e-5;
};

/// Normalises the last dimension. The bias may be absent.
Variable norm(const Variable& x, const Variable& weight, const Variable& bias, NormOptions options);

/// The norm of x + residual, and that sum, in one pass.
std::pair<Variable, Variable> add_and_norm(const Variable& x, const Variable& residual,
                                           const Variable& weight, const Variable& bias, NormOptions options);

inline Variable layer_norm(const Variable& x, const Variable& weight, const Variable& bias,
                           double epsilon = 1e-5) {
  return norm(x, weight, bias, {.centered = true, .epsilon = epsilon});
}

inline Variable rms_norm(const Variable& x, const Variable& weight, double epsilon = 1e-5) {
  return norm(x, weight, {}, {.centered = false, .epsilon = epsilon});
}

/// Divides each vector of the last dimension by its length, in fp32.
Variable unit_length(const Variable& x);

}  // namespace sherd
