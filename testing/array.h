#pragma once

#include <functional>
#include <vector>

#include "runtime/tensor.h"

namespace sherd::test {

/// A tensor of doubles on the host, for references written as plain loops.
struct Array {
  static Array generate(const Shape& shape, const std::function<double(const Shape& index)>& element);
  /// Odd multiples of 1/128 between -2 and 2: never zero, and exact in every floating dtype.
  static Array random(const Shape& shape, uint64_t seed);
  static Array of(const Tensor& tensor);

  /// The index may have extra leading dimensions, and dimensions of size 1 broadcast.
  double operator[](const Shape& index) const;
  Array map(const std::function<double(double)>& function) const;
  Tensor to_tensor(DType dtype = fp32) const;

  Shape shape;
  std::vector<double> values;
};

/// The sum of term(i) for i below count.
double sum_of(int64_t count, const std::function<double(int64_t)>& term);

/// Of each element of the last dimension, over all the others.
struct Moments {
  explicit Moments(const Array& x);

  Array mean, variance;
};

/// The largest difference, over the largest expected magnitude or `least_scale`. Infinite if the shapes
/// differ or an element is NaN.
double relative_error(const Array& actual, const Array& expected, double least_scale = 1e-30);

/// What rounding to the dtype a few times may cost, as a `relative_error`.
double tolerance_of(DType dtype);

}  // namespace sherd::test
