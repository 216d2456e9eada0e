#pragma once

#include "autograd/variable.h"
#include "kernels/convolution.h"

// Images are channels-last: [batch, height, width, channels].
namespace sherd {

using ConvolutionOptions = kernels::ConvolutionSpec;

/// In the weight's dtype. The weight is [output channels, input channels / groups, height, width], as in
/// PyTorch.
Variable convolution(const Variable& x, const Variable& weight, const ConvolutionOptions& options = {});

struct PoolOptions {
  int64_t size = 2;
  /// Zero means the size.
  int64_t stride = 0;
  /// At most half the size. It never wins a maximum, and counts as zero in an average.
  int64_t padding = 0;
};

Variable max_pool(const Variable& x, const PoolOptions& options);
Variable average_pool(const Variable& x, const PoolOptions& options);
/// The fp32 mean over height and width: [batch, channels].
Variable global_average_pool(const Variable& x);

}  // namespace sherd
