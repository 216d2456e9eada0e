#pragma once

#include "autograd/ops.h"
#include "testing/array.h"

namespace sherd::test {

using Variables = const std::vector<Variable>&;
using Arrays = const std::vector<Array>&;
using Op = std::function<Variable(Variables)>;
using Reference = std::function<Array(Arrays)>;

/// Checks an op on random inputs: its result against a reference in double precision, and its gradients
/// against finite differences of that reference.
class OpCheck {
 public:
  OpCheck(const std::vector<Shape>& shapes, Op op, const Reference& reference);

  /// Runs it on the current rank. Returns the `relative_error` of its result, and then of each gradient.
  std::vector<double> errors(DType dtype) const;

 private:
  Op op_;
  std::vector<Array> inputs_, slopes_;
  Array expected_, weights_;
};

/// The factors that the first dropout in a check applies to a tensor of this shape.
Array first_dropout_mask(const Shape& shape, double rate);

}  // namespace sherd::test
