#pragma once

#include "autograd/loss.h"
#include "kernels/softmax.h"

namespace sherd {

/// A target that counts for nothing, such as padding.
using kernels::kIgnoredTarget;

/// The fp32 cross-entropy of each target, from logits with one more dimension, of classes.
Variable target_losses(const Variable& logits, const Tensor& targets);

/// The mean over the targets that are not ignored.
Loss cross_entropy(const Variable& logits, const Tensor& targets);
/// Means over all elements.
Loss mean_squared_error(const Variable& predictions, const Variable& targets);
Loss binary_cross_entropy(const Variable& logits, const Variable& targets);

/// How many targets are not ignored, as an fp32 scalar.
Tensor count_targets(const Tensor& targets);

}  // namespace sherd
