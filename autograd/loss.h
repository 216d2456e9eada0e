#pragma once

#include <vector>

#include "autograd/variable.h"

namespace sherd {

/// This rank's part of a loss, as two fp32 scalars.
struct LossValue {
  Tensor sum;
  Tensor weight;

  /// Waits, and returns this rank's sum over its weight, or 0 with no weight.
  double local_mean() const;
  /// The same over all ranks. Collective.
  double global_mean() const;
};

/// A sum and a weight, such as the count of real tokens. Training minimises the total of the sums over the
/// total of the weights, over all ranks and micro-batches, so uneven batches give the same result as one
/// process.
class Loss {
 public:
  struct Term {
    Variable sum;
    Tensor weight;
    double scale = 1;
    /// The sum is computed only by backward, together with its gradients.
    bool is_deferred = false;
  };

  /// A scalar has weight 1, so the result is its mean over ranks and micro-batches.
  Loss(const Variable& scalar) : Loss(scalar, 1) {}
  Loss(const Variable& sum, double weight);
  explicit Loss(Term term);

  /// The value without a backward. Collective if there are several terms.
  LossValue value() const;

  /// Each term is divided by its own weight over all ranks before they are added.
  friend Loss operator+(Loss a, const Loss& b);
  friend Loss operator*(Loss loss, double factor);
  friend Loss operator*(double factor, Loss loss) { return std::move(loss) * factor; }

  const std::vector<Term>& terms() const { return terms_; }
  /// The same loss with one weight, which its first term holds, and scales that make up for the change.
  /// Collective if there are several terms.
  Loss on_common_weight() const;
  /// For a loss on a common weight whose sums have been computed.
  LossValue total() const;

  template <class Visit>
  void for_each_variable(const Visit& visit) {
    for (Term& term : terms_) visit(term.sum);
  }

 private:
  std::vector<Term> terms_;
};

}  // namespace sherd
