#include "autograd/ops/losses.h"

#include "autograd/ops/activations.h"
#include "autograd/ops/arithmetic.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/reductions.h"
#include "autograd/record.h"

namespace sherd {
namespace {

Loss mean_over_elements(const Variable& losses) {
  return {sum(losses), static_cast<double>(losses.shape().numel())};
}

/// Broadcasting [n] against [n, 1] would give a plausible but wrong loss.
void require_same_shape(const char* op, const Variable& a, const Variable& b) {
  require(a.shape() == b.shape(), "{}: shapes {} and {} differ", op, a.shape(), b.shape());
}

}  // namespace

Variable target_losses(const Variable& logits, const Tensor& targets) {
  require(logits.shape().without(-1) == targets.shape(),
          "cross-entropy: logits of {} do not fit targets of {}", logits.shape(), targets.shape());
  const Tensor indices = as_indices("cross-entropy", targets);
  const Tensor losses = Tensor::empty(targets.shape(), fp32);
  kernels::enqueue(kernels::CrossEntropy{kernels::dense(logits.tensor()).as_rows(), indices, losses});
  return record("cross_entropy", losses, {logits}, [indices, saved = logits.saved()](Gradients& g) {
    const Tensor input = kernels::dense(saved.tensor()), d_logits = Tensor::empty_like(input);
    kernels::enqueue(kernels::CrossEntropy{input.as_rows(), indices, Tensor::empty(indices.shape(), fp32),
                                           g.of_output().view(indices.shape()), d_logits});
    g.add(0, d_logits);
  });
}

Loss cross_entropy(const Variable& logits, const Tensor& targets) {
  return Loss(Loss::Term{sum(target_losses(logits, targets)), count_targets(targets)});
}

Loss mean_squared_error(const Variable& predictions, const Variable& targets) {
  require_same_shape("mean_squared_error", predictions, targets);
  return mean_over_elements(square(cast(predictions, fp32) - targets));
}

Loss binary_cross_entropy(const Variable& logits, const Variable& targets) {
  require_same_shape("binary_cross_entropy", logits, targets);
  const Variable x = cast(logits, fp32);
  const Variable normaliser = softplus(x);
  return mean_over_elements(normaliser - x * targets);
}

Tensor count_targets(const Tensor& targets) {
  return kernels::sum_all(kernels::binary(kernels::BinaryOp::greater, kernels::dense(targets, fp32),
                                          kernels::full({}, kIgnoredTarget)));
}

}  // namespace sherd
