#include "autograd/ops/activations.h"

#include "autograd/ops/views.h"
#include "autograd/record.h"
#include "kernels/random.h"
#include "kernels/softmax.h"

namespace sherd {
namespace {

using kernels::UnaryOp;

Variable unary(const char* name, UnaryOp op, const Variable& x) {
  const Tensor output = Tensor::empty(x.shape(), x.dtype());
  kernels::enqueue(kernels::Unary{op, x.tensor(), output});
  return record_unary(name, op, x, output);
}

Variable softmax_along(const char* name, const Variable& x, int dim, bool logarithm) {
  if (x.shape().index(dim) != x.shape().index(-1)) {
    return transpose(softmax_along(name, transpose(x, dim, -1), -1, logarithm), dim, -1);
  }
  const Tensor output = Tensor::empty(x.shape(), x.dtype());
  kernels::enqueue(kernels::Softmax{kernels::dense(x.tensor()).as_rows(), output.as_rows(), logarithm});
  return record(name, output, {x}, [=](Gradients& g) {
    const Tensor d_input = Tensor::empty_like(output);
    kernels::enqueue(kernels::SoftmaxBackward{output.as_rows(), g.of_output(), d_input, logarithm});
    g.add(0, d_input);
  });
}

Tensor half(const Tensor& tensor, int which) {
  return tensor.slice(-1, Range{0, tensor.size(-1)}.part(which, 2));
}

}  // namespace

Variable record_unary(const char* name, UnaryOp op, const Variable& x, const Tensor& output) {
  // ReLU's slope shows in its output too, which the next op keeps anyway.
  return record(
      name, output, {x}, [op, saved = op == UnaryOp::relu ? Value(output) : x.saved()](Gradients& g) {
        const Tensor d_input = Tensor::empty_like(g.of_output()), row_sum = g.allocate_row_sum(0);
        kernels::enqueue(kernels::UnaryBackward{op, saved.tensor(), g.of_output(), d_input, row_sum});
        g.add(0, d_input, row_sum);
      });
}

Variable abs(const Variable& x) { return unary("abs", UnaryOp::abs, x); }
Variable exp(const Variable& x) { return unary("exp", UnaryOp::exp, x); }
Variable log(const Variable& x) { return unary("log", UnaryOp::log, x); }
Variable sqrt(const Variable& x) { return unary("sqrt", UnaryOp::sqrt, x); }
Variable tanh(const Variable& x) { return unary("tanh", UnaryOp::tanh, x); }
Variable sigmoid(const Variable& x) { return unary("sigmoid", UnaryOp::sigmoid, x); }
Variable softplus(const Variable& x) { return unary("softplus", UnaryOp::softplus, x); }
Variable relu(const Variable& x) { return unary("relu", UnaryOp::relu, x); }
Variable silu(const Variable& x) { return unary("silu", UnaryOp::silu, x); }
Variable gelu(const Variable& x) { return unary("gelu", UnaryOp::gelu_erf, x); }
Variable gelu_tanh(const Variable& x) { return unary("gelu_tanh", UnaryOp::gelu_tanh, x); }

Variable swiglu(const Variable& gate_and_up) {
  require(gate_and_up.size(-1) % 2 == 0, "swiglu: the last size of {} is odd", gate_and_up.shape());
  const Tensor input = gate_and_up.tensor();
  const Tensor output = Tensor::empty_like(half(input, 0));
  kernels::enqueue(kernels::Swiglu{half(input, 0), half(input, 1), output});
  return record("swiglu", output, {gate_and_up}, [saved = gate_and_up.saved()](Gradients& g) {
    const Tensor x = saved.tensor(), d_x = Tensor::empty_like(x);
    kernels::enqueue(
        kernels::SwigluBackward{half(x, 0), half(x, 1), g.of_output(), half(d_x, 0), half(d_x, 1)});
    g.add(0, d_x);
  });
}

Variable softmax(const Variable& x, int dim) { return softmax_along("softmax", x, dim, false); }
Variable log_softmax(const Variable& x, int dim) { return softmax_along("log_softmax", x, dim, true); }

Variable dropout(const Variable& x, double rate) {
  if (rate == 0) return x;
  const auto apply = [mask = kernels::draw_dropout_mask(rate)](const Tensor& input) {
    const Tensor output = Tensor::empty_like(input);
    kernels::enqueue(kernels::Dropout{kernels::dense(input), output, mask});
    return output;
  };
  return record("dropout", apply(x.tensor()), {x}, [apply](Gradients& g) { g.add(0, apply(g.of_output())); });
}

}  // namespace sherd
