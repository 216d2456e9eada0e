#pragma once

#include "autograd/module.h"
#include "autograd/ops.h"

// Images are channels-last: [batch, height, width, channels].
namespace sherd {

/// A square convolution with no bias, initialised for a ReLU.
class Convolution : public ModuleOf<Convolution> {
 public:
  Convolution(int64_t inputs, int64_t outputs, int64_t size, const ConvolutionOptions& options = {});
  Variable forward(const Variable& x) const { return convolution(x, weight, options_); }

  Parameter weight;

 private:
  ConvolutionOptions options_;
};

/// Uses the batch's statistics while it is training and not frozen, and otherwise its running ones.
class BatchNorm : public ModuleOf<BatchNorm> {
 public:
  explicit BatchNorm(int64_t channels, const BatchNormOptions& settings = {});
  /// The residual may be absent.
  Variable with_residual(const Variable& x, const Variable& residual) {
    return call(&BatchNorm::normalise, x, residual);
  }
  Variable forward(const Variable& x) const { return normalise(x, {}); }

  BatchNormOptions options;
  Parameter weight, bias;
  Buffer running_mean, running_variance, batches;

 private:
  Variable normalise(const Variable& x, const Variable& residual) const;
};

/// Makes every BatchNorm at or below `model` take its statistics over all ranks.
void synchronise_batch_norms(Module& model);

}  // namespace sherd
