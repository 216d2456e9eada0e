#pragma once

#include "autograd/variable.h"

namespace sherd {

/// Changed in place, once for each forward, however often a checkpoint runs it again.
struct RunningStatistics {
  Tensor mean, variance;
  /// Counts the batches. May be absent.
  Tensor batches;
};

struct BatchNormOptions {
  /// Normalise by the batch's statistics and update the running ones, or else normalise by those.
  bool training = true;
  /// Take the batch's statistics over all ranks. Collective.
  bool synchronised = false;
  /// Applied last, after the residual.
  bool relu = false;
  double momentum = 0.1;
  double epsilon = 1e-5;
};

/// Normalises each channel, which is the last dimension, over all the others, and adds `residual` if it is
/// present. The result has the dtype of `x`, whatever the weights have.
Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    const RunningStatistics& running, const BatchNormOptions& options,
                    const Variable& residual = {});

}  // namespace sherd
