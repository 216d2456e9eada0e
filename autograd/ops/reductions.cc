#include "autograd/ops/reductions.h"

#include "autograd/ops/arithmetic.h"
#include "autograd/record.h"

namespace sherd {
namespace {

using kernels::ReduceOp;

Tensor shaped(const Tensor& kept, Along along) {
  return along.keep ? kept : kept.view(kept.shape().without(along.dim));
}

}  // namespace

Variable sum(const Variable& x) {
  return record("sum", kernels::sum_all(x.tensor()), {x},
                [shape = x.shape()](Gradients& g) { g.add(0, g.of_output().expand(shape)); });
}

Variable sum(const Variable& x, Along along) {
  return record("sum", shaped(kernels::reduce(ReduceOp::sum, x.tensor(), along.dim), along), {x},
                [shape = x.shape(), dim = along.dim](Gradients& g) {
                  g.add(0, g.of_output().view(shape.with(dim, 1)).expand(shape));
                });
}

Variable mean(const Variable& x) { return sum(x) / static_cast<double>(x.shape().numel()); }
Variable mean(const Variable& x, Along along) {
  return sum(x, along) / static_cast<double>(x.size(along.dim));
}

Variable max(const Variable& x, Along along) {
  require(x.size(along.dim) > 0, "max: dimension {} of {} is empty", along.dim, x.shape());
  const Tensor peaks = kernels::reduce(ReduceOp::max, x.tensor(), along.dim);
  return record("max", shaped(peaks, along), {x}, [peaks, saved = x.saved(), dim = along.dim](Gradients& g) {
    const Tensor winners = kernels::binary(kernels::BinaryOp::equal, saved.tensor(), peaks);
    const Tensor shares =
        kernels::divide(g.of_output().view(peaks.shape()), kernels::reduce(ReduceOp::sum, winners, dim));
    g.add(0, kernels::multiply(winners, shares));
  });
}

}  // namespace sherd
