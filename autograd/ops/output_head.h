#pragma once

#include "autograd/loss.h"

// A linear layer with a weight of [classes, width], fused with cross-entropy. Logits exist for only a chunk
// of rows at a time, and are never saved.
namespace sherd {

/// The mean over the targets that are not ignored. While recording, nothing is computed until backward, which
/// gets the value and the gradients from one pass, and returns the value.
Loss linear_cross_entropy(const Variable& hidden, const Variable& weight, const Tensor& targets);

/// The fp32 loss of each target. Backward computes the logits again.
Variable linear_target_losses(const Variable& hidden, const Variable& weight, const Tensor& targets);

}  // namespace sherd
