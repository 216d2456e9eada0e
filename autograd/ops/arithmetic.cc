#include "autograd/ops/arithmetic.h"

#include "autograd/record.h"

namespace sherd {
namespace {

using kernels::BinaryOp;

/// The gradient of one operand, before broadcasting is undone. It captures only what it needs.
using Partial = std::function<Tensor(const Tensor& d_output)>;

Variable binary(const char* name, BinaryOp op, const Variable& a, const Variable& b, Partial by_a,
                Partial by_b) {
  require(a && b, "{}: an operand is absent", name);
  const Tensor left = a.tensor(), right = b.tensor();
  if (!a.needs_gradient()) by_a = nullptr;
  if (!b.needs_gradient()) by_b = nullptr;
  return record(name, kernels::binary(op, left, right), {a, b},
                [by_a = std::move(by_a), by_b = std::move(by_b), a_shape = a.shape(),
                 b_shape = b.shape()](Gradients& g) {
                  if (by_a) g.add(0, kernels::sum_to(by_a(g.of_output()), a_shape));
                  if (by_b) g.add(1, kernels::sum_to(by_b(g.of_output()), b_shape));
                });
}

Tensor unchanged(const Tensor& d) { return d; }
Tensor negated(const Tensor& d) { return kernels::multiply(d, -1.0); }

Partial times(const Variable& factor) {
  return [saved = factor.saved()](const Tensor& d) { return kernels::multiply(d, saved.tensor()); };
}

}  // namespace

Variable operator+(const Variable& a, const Variable& b) {
  return binary("add", BinaryOp::add, a, b, unchanged, unchanged);
}

Variable operator-(const Variable& a, const Variable& b) {
  return binary("subtract", BinaryOp::subtract, a, b, unchanged, negated);
}

Variable operator*(const Variable& a, const Variable& b) {
  return binary("multiply", BinaryOp::multiply, a, b, times(b), times(a));
}

Variable operator/(const Variable& a, const Variable& b) {
  const auto by_a = [divisor = b.saved()](const Tensor& d) { return kernels::divide(d, divisor.tensor()); };
  const auto by_b = [by_a, dividend = a.saved()](const Tensor& d) {
    return negated(kernels::multiply(by_a(d), by_a(dividend.tensor())));
  };
  return binary("divide", BinaryOp::divide, a, b, by_a, by_b);
}

Variable maximum(const Variable& a, const Variable& b) {
  const auto by_b = [left = a.saved(), right = b.saved()](const Tensor& d) {
    return kernels::multiply(d, kernels::binary(BinaryOp::greater, right.tensor(), left.tensor()));
  };
  const auto by_a = [by_b](const Tensor& d) { return kernels::binary(BinaryOp::subtract, d, by_b(d)); };
  return binary("maximum", BinaryOp::maximum, a, b, by_a, by_b);
}

Variable greater(const Variable& a, const Variable& b) {
  const Tensor left = a.tensor(), right = b.tensor();
  return kernels::binary(BinaryOp::greater, left, right);
}

Variable scalar(double value) { return kernels::full({}, value); }

Variable cast(const Variable& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  require(is_floating(dtype), "cast: {} has no gradient: convert the tensor with kernels::copy", dtype);
  return record("cast", kernels::copy(x.tensor(), dtype), {x}, [](Gradients& g) { g.add(0, g.of_output()); });
}

}  // namespace sherd
