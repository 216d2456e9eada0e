#include "models/vision_layers.h"

#include <cmath>

namespace sherd {

Convolution::Convolution(int64_t inputs, int64_t outputs, int64_t size, const ConvolutionOptions& options)
    : options_(options) {
  require(options.groups > 0 && inputs % options.groups == 0, "{} channels cannot form {} groups", inputs,
          options.groups);
  weight = parameter("weight", {outputs, inputs / options.groups, size, size},
                     init::normal(std::sqrt(2 / static_cast<float>(outputs * size * size))));
}

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& settings)
    : options(settings),
      weight(parameter("weight", {channels}, init::constant(1))),
      bias(parameter("bias", {channels}, init::constant(0))),
      running_mean(buffer("running_mean", {channels}, init::constant(0))),
      running_variance(buffer("running_var", {channels}, init::constant(1))),
      batches(buffer("num_batches_tracked", {}, init::constant(0))) {}

Variable BatchNorm::normalise(const Variable& x, const Variable& residual) const {
  BatchNormOptions now = options;
  now.training = options.training && is_training() && (weight.is_trainable() || bias.is_trainable());
  return batch_norm(x, weight, bias, {running_mean.tensor(), running_variance.tensor(), batches.tensor()},
                    now, residual);
}

void synchronise_batch_norms(Module& model) {
  model.for_each_module([](const std::string& /*path*/, Module& module) {
    if (auto* const norm = dynamic_cast<BatchNorm*>(&module)) norm->options.synchronised = true;
  });
}

}  // namespace sherd
