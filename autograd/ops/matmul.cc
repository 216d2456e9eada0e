#include "autograd/ops/matmul.h"

#include "autograd/checkpoint.h"
#include "autograd/ops/activations.h"
#include "autograd/ops/arithmetic.h"
#include "autograd/ops/views.h"
#include "autograd/record.h"
#include "kernels/matmul.h"

namespace sherd {
namespace {

using kernels::dense;
using kernels::Matmul;

/// A layout that the kernel takes, with no copy for a plain transpose.
Tensor multipliable(const Tensor& tensor) {
  return tensor.transpose().is_contiguous() ? tensor : dense(tensor);
}

/// [batch, rows, columns] from [..., rows, columns].
Tensor as_batch(const Tensor& tensor) {
  if (!tensor.is_contiguous() && tensor.transpose().is_contiguous())
    return as_batch(tensor.transpose()).transpose();
  return dense(tensor).view({tensor.shape().product(0, tensor.ndim() - 2), tensor.size(-2), tensor.size(-1)});
}

Variable batched_matmul(const Variable& a, const Variable& b) {
  const Tensor left = as_batch(a.tensor()), right = as_batch(b.tensor());
  const Tensor output = Tensor::empty(a.shape().with(-1, b.size(-1)), a.dtype());
  kernels::enqueue(Matmul{left, right, {}, {as_batch(output)}});
  // Keeps the copy, if one had to be made.
  const auto saved = [](const Variable& x, const Tensor& batch) {
    return x.parameter() ? x.saved() : Value(batch);
  };
  return record("matmul", output, {a, b}, [x = saved(a, left), y = saved(b, right)](Gradients& g) {
    const Tensor d_output = as_batch(g.of_output());
    if (const kernels::Destination d_a = g.destination(0)) {
      kernels::enqueue(
          Matmul{d_output, as_batch(y.tensor()).transpose(), {}, {as_batch(d_a.tensor), d_a.accumulate}});
    }
    if (const kernels::Destination d_b = g.destination(1)) {
      kernels::enqueue(
          Matmul{as_batch(x.tensor()).transpose(), d_output, {}, {as_batch(d_b.tensor), d_b.accumulate}});
    }
  });
}

/// [inputs, outputs].
Tensor as_right_operand(const Value& weight, WeightLayout layout) {
  const Tensor matrix = multipliable(weight.tensor());
  return layout == WeightLayout::output_major ? matrix.transpose() : matrix;
}

/// Returns the shape of the result.
Shape validate_linear(const Variable& x, const Variable& weight, const Variable& bias, WeightLayout layout) {
  const int input_dim = layout == WeightLayout::output_major ? 1 : 0;
  require(weight.shape().ndim() == 2 && x.shape().ndim() >= 1 && x.size(-1) == weight.size(input_dim),
          "linear: an input of {} does not fit a weight of {}", x.shape(), weight.shape());
  const int64_t outputs = weight.size(1 - input_dim);
  require(!bias || bias.shape() == Shape{outputs}, "linear: a bias of {} does not fit a weight of {}",
          bias.shape(), weight.shape());
  return x.shape().with(-1, outputs);
}

Tensor as_rows_if_defined(const Tensor& tensor) { return tensor ? tensor.as_rows() : tensor; }

/// The inputs are x, the weight, the bias and the residual.
void differentiate_linear(const Value& input, const Value& weight, WeightLayout layout, Gradients& g) {
  g.add(3, g.of_output());
  const Tensor d_output = g.of_output().as_rows();
  if (g.get_row_sum()) {
    g.add(2, g.get_row_sum());
  } else if (const kernels::Destination d_bias = g.destination(2)) {
    kernels::enqueue(kernels::make_row_sum(d_output, d_bias));
  }
  if (const kernels::Destination d_weight = g.destination(1)) {
    const Tensor rows = input.tensor().as_rows();
    kernels::enqueue(layout == WeightLayout::output_major ? Matmul{d_output.transpose(), rows, {}, d_weight}
                                                          : Matmul{rows.transpose(), d_output, {}, d_weight});
  }
  if (const kernels::Destination d_input = g.destination(0)) {
    kernels::enqueue(Matmul{d_output,
                            as_right_operand(weight, layout).transpose(),
                            {},
                            {d_input.tensor.as_rows(), d_input.accumulate},
                            as_rows_if_defined(g.take_accumulated(0))});
  }
}

/// The residual, if defined, has the result's shape and dtype. So has `gelu_output`, which gets its GELU.
Variable apply_linear(const Variable& x, const Variable& weight, const Variable& bias, WeightLayout layout,
                      const Variable& residual, const Shape& shape, const Tensor& gelu_output = {}) {
  const Variable input = cast(x, weight.dtype());
  const Tensor rows = dense(input.tensor()).as_rows();
  // Leased even if the product is skipped, so that a recomputation makes the same calls on every rank.
  const Tensor right = as_right_operand(weight, layout), offsets = dense(bias.tensor());
  const auto multiply = [&] {
    const Tensor result = Tensor::empty(shape, weight.dtype());
    kernels::enqueue(Matmul{rows,
                            right,
                            offsets,
                            {result.as_rows()},
                            as_rows_if_defined(dense(residual.tensor())),
                            as_rows_if_defined(gelu_output)});
    return result;
  };
  const Tensor output = residual ? keep_latest_result({input, weight, bias, residual}, multiply) : multiply();

  Value kept_input;
  if (weight.needs_gradient()) kept_input = input.parameter() ? input.saved() : Value(rows);
  Variable result = record("linear", output, {input, weight, bias, residual},
                           std::bind_front(differentiate_linear, kept_input, weight.saved(), layout));
  if (result.node()) result.node()->uses_row_sum = bias.needs_gradient();
  return result;
}

}  // namespace

Variable matmul(const Variable& a, const Variable& b) {
  require(a.shape().ndim() >= 2 && b.shape().ndim() >= 2 && a.size(-1) == b.size(-2),
          "matmul: {} and {} cannot be multiplied", a.shape(), b.shape());
  const DType dtype = a.dtype() == fp32 ? b.dtype() : a.dtype();
  if (b.shape().ndim() == 2) return linear(a, cast(b, dtype), {}, WeightLayout::input_major);

  const Shape batch = broadcast(a.shape().with(-2, 1).with(-1, 1), b.shape().with(-2, 1).with(-1, 1));
  const auto prepare = [&](const Variable& x) {
    const Shape shape = batch.with(-2, x.size(-2)).with(-1, x.size(-1));
    return shape == x.shape() ? cast(x, dtype) : expand(cast(x, dtype), shape);
  };
  const Variable left = prepare(a);
  return batched_matmul(left, prepare(b));
}

Variable linear(const Variable& x, const Variable& weight, const Variable& bias, WeightLayout layout,
                const Variable& residual) {
  const Shape shape = validate_linear(x, weight, bias, layout);
  if (residual && (residual.shape() != shape || residual.dtype() != weight.dtype() || residual.parameter()))
    return apply_linear(x, weight, bias, layout, {}, shape) + residual;
  return apply_linear(x, weight, bias, layout, residual, shape);
}

Variable linear_gelu_tanh(const Variable& x, const Variable& weight, const Variable& bias,
                          WeightLayout layout) {
  const Tensor output = Tensor::empty(validate_linear(x, weight, bias, layout), weight.dtype());
  return record_unary("gelu_tanh", kernels::UnaryOp::gelu_tanh,
                      apply_linear(x, weight, bias, layout, {}, output.shape(), output), output);
}

}  // namespace sherd
