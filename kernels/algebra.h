#pragma once

#include <vector>

#include "kernels/elementwise.h"
#include "kernels/reduce.h"

// Kernels as functions that make their own results. Nothing here is recorded for backward.
namespace sherd::kernels {

Tensor full(const Shape& shape, double value, DType dtype = fp32, Place place = Place::device);
inline Tensor zeros(const Shape& shape, DType dtype = fp32, Place place = Place::device) {
  return full(shape, 0, dtype, place);
}

/// Standard normal fp32 values, from the current rank's next key.
Tensor random_normal(const Shape& shape);

/// A contiguous copy.
Tensor copy(const Tensor& tensor, DType dtype, Place place = Place::device);
/// The tensor itself if it is absent, or contiguous, of that dtype and on the device. Otherwise a copy.
Tensor dense(const Tensor& tensor, DType dtype);
inline Tensor dense(const Tensor& tensor) { return dense(tensor, tensor.dtype()); }

/// Waits for a tensor of any dtype and layout, and returns its elements.
std::vector<float> to_floats(const Tensor& tensor);

/// Broadcasts. Operands of different dtypes give fp32, but one with no dimensions adopts the other's.
Tensor binary(BinaryOp op, const Tensor& left, const Tensor& right);
inline Tensor add(const Tensor& left, const Tensor& right) { return binary(BinaryOp::add, left, right); }
inline Tensor multiply(const Tensor& left, const Tensor& right) {
  return binary(BinaryOp::multiply, left, right);
}
inline Tensor divide(const Tensor& left, const Tensor& right) {
  return binary(BinaryOp::divide, left, right);
}
inline Tensor multiply(const Tensor& tensor, double factor) { return multiply(tensor, full({}, factor)); }

/// Overwrites or adds to `destination`.
void deposit(const Tensor& tensor, const Destination& destination);

/// Every rank's tensor, stacked along a new first dimension. Collective.
Tensor stack_ranks(std::string_view label, const Tensor& tensor);

/// Reduces a dimension to size 1. The result is fp32.
Tensor reduce(ReduceOp op, const Tensor& tensor, int dim);
/// Undoes broadcasting from `shape`, by summing over what it repeated.
Tensor sum_to(Tensor tensor, const Shape& shape);
inline Tensor sum_all(const Tensor& tensor) {
  return reduce(ReduceOp::sum, dense(tensor).view({-1}), 0).view({});
}

}  // namespace sherd::kernels
