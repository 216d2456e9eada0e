#include "autograd/ops/batch_norm.h"

#include <optional>

#include "autograd/checkpoint.h"
#include "autograd/record.h"
#include "kernels/batch_norm.h"

namespace sherd {
namespace {

using kernels::dense;

Tensor find_statistics(const Tensor& rows, const RunningStatistics& running, const BatchNormOptions& options,
                       bool is_shared) {
  const int64_t channels = rows.size(1);
  Tensor moments;
  if (options.training) {
    moments = Tensor::empty({3, channels}, fp32);
    kernels::enqueue(kernels::ChannelMoments{rows, moments});
    moments = is_shared ? kernels::stack_ranks("batch statistics", moments) : moments.view({1, 3, channels});
    if (running.batches) kernels::deposit(kernels::full(running.batches.shape(), 1), {running.batches, true});
  }
  const Tensor statistics = Tensor::empty({3, channels}, fp32);
  kernels::enqueue(kernels::ChannelStatistics{moments, running.mean, running.variance, statistics,
                                              static_cast<float>(options.momentum),
                                              static_cast<float>(options.epsilon)});
  return statistics;
}

struct Backward {
  void operator()(Gradients& g, const Tensor& d_output) const {
    const Tensor x = dense(input.tensor()), rows = x.as_rows();
    const int64_t channels = rows.size(1);
    Tensor sums = Tensor::empty({2, channels}, fp32);
    kernels::enqueue(kernels::BatchNormBackwardSums{rows, statistics, activated, d_output, sums});
    g.add(2, sums.slice(0, {0, 1}).view({channels}));
    g.add(1, sums.slice(0, {1, 2}).view({channels}));
    if (is_shared)
      sums = kernels::reduce(kernels::ReduceOp::sum, kernels::stack_ranks("batch statistics' gradient", sums),
                             0);

    const Tensor d_input = g.is_wanted(0) ? Tensor::empty_like(x) : Tensor();
    const Tensor d_residual = g.is_wanted(3) && activated ? Tensor::empty_like(x) : Tensor();
    kernels::enqueue(kernels::BatchNormBackward{rows, statistics, dense(weight.tensor()), activated, d_output,
                                                sums, d_input, d_residual});
    g.add(0, d_input);
    g.add(3, activated ? d_residual : d_output);
  }

  Value input, weight;
  Tensor statistics;
  /// The output, if it went through ReLU.
  Tensor activated;
  bool is_shared;
};

}  // namespace

Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    const RunningStatistics& running, const BatchNormOptions& options,
                    const Variable& residual) {
  for (const Shape& shape : {weight.shape(), bias.shape(), running.mean.shape(), running.variance.shape()}) {
    require(shape == Shape{x.size(-1)},
            "batch_norm: an input of {} needs weights and statistics of [{}], not {}", x.shape(), x.size(-1),
            shape);
  }
  require(running.mean.is_contiguous() && running.variance.is_contiguous(),
          "batch_norm: the statistics are not contiguous");
  require(!residual || residual.shape() == x.shape(),
          "batch_norm: an input of {} cannot take a residual of {}", x.shape(), residual.shape());

  const bool is_shared = options.training && options.synchronised && Rank::current().world_size() > 1;
  require(!options.training || is_shared || x.shape().numel() != x.size(-1),
          "batch_norm: an input of {} has one value for each channel, which training would turn into a "
          "constant. Use a larger batch",
          x.shape());
  std::optional<Collective> collective;
  if (is_shared) collective.emplace();

  const Tensor rows = dense(x.tensor()).as_rows(), output = Tensor::empty(x.shape(), x.dtype());
  const Tensor statistics = computed_once([&] { return find_statistics(rows, running, options, is_shared); });
  kernels::enqueue(kernels::BatchNorm{rows, statistics, dense(weight.tensor()), dense(bias.tensor()),
                                      dense(residual.tensor()), output, options.relu});

  const Backward backward{x.saved(), weight.saved(), statistics, options.relu ? output : Tensor(), is_shared};
  const std::vector<Variable> inputs{x, weight, bias, residual};
  if (collective) return collective->record("batch_norm", output, inputs, backward);
  return record("batch_norm", output, inputs, [backward](Gradients& g) { backward(g, g.of_output()); });
}

}  // namespace sherd
