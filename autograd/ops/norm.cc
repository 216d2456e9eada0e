#include "autograd/ops/norm.h"

#include <cmath>

#include "autograd/ops/arithmetic.h"
#include "autograd/record.h"
#include "kernels/norm.h"

namespace sherd {
namespace {

using kernels::dense;

/// Returns the normalised value, and then the sum if there is a residual.
std::vector<Variable> normalise(const Variable& x, const Variable& residual, const Variable& weight,
                                const Variable& bias, NormOptions options) {
  const Shape row{x.size(-1)};
  require(weight.shape() == row && (!bias || bias.shape() == row),
          "norm: an input of {} needs a weight and a bias of {}, not {} and {}", x.shape(), row,
          weight.shape(), bias.shape());
  require(!residual || residual.shape() == x.shape(), "norm: an input of {} cannot take a residual of {}",
          x.shape(), residual.shape());

  const Tensor input = dense(x.tensor()).as_rows();
  std::vector<Tensor> outputs{Tensor::empty(x.shape(), x.dtype())};
  if (residual) outputs.push_back(Tensor::empty(x.shape(), x.dtype() == residual.dtype() ? x.dtype() : fp32));
  const Tensor sum = residual ? outputs[1] : Tensor();
  const Tensor statistics = Tensor::empty({input.size(0), 2}, fp32);
  kernels::enqueue(kernels::Norm{input, dense(residual.tensor()), dense(weight.tensor()),
                                 dense(bias.tensor()), sum, outputs[0], statistics,
                                 static_cast<float>(options.epsilon), options.centered});

  const auto backward = [kept_input = residual ? Value(sum) : x.saved(), kept_weight = weight.saved(),
                         statistics, has_sum = static_cast<bool>(residual), options](Gradients& g) {
    Tensor d_input = has_sum ? g.of_output(1) : g.take_accumulated(0), row_sum;
    if (g.of_output(0)) {
      row_sum = g.allocate_row_sum(0);
      const Tensor normalised = dense(kept_input.tensor());
      const Tensor d_sum = std::exchange(d_input, Tensor::empty_like(normalised));
      kernels::enqueue(kernels::NormBackward{normalised.as_rows(), dense(kept_weight.tensor()), statistics,
                                             g.of_output(0), d_sum, d_input, g.destination(2),
                                             g.destination(3), options.centered, row_sum});
    }
    g.add(0, d_input, row_sum);
    g.add(1, d_input);
  };
  return record_many("norm", outputs, {x, residual, weight, bias}, backward);
}

}  // namespace

Variable norm(const Variable& x, const Variable& weight, const Variable& bias, NormOptions options) {
  return normalise(x, {}, weight, bias, options).front();
}

std::pair<Variable, Variable> add_and_norm(const Variable& x, const Variable& residual,
                                           const Variable& weight, const Variable& bias,
                                           NormOptions options) {
  require(static_cast<bool>(residual), "add_and_norm: the residual is absent");
  const std::vector<Variable> results = normalise(x, residual, weight, bias, options);
  return {results[0], results[1]};
}

Variable unit_length(const Variable& x) {
  // RMSNorm, with a weight that turns the root of the mean into the root of the sum.
  const auto width = static_cast<double>(x.size(-1));
  return rms_norm(cast(x, fp32), kernels::full({x.size(-1)}, 1 / std::sqrt(width)), 1e-24 / width);
}

}  // namespace sherd
