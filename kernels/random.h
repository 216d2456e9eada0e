#pragma once

#include "kernels/kernel.h"

namespace sherd::kernels {

enum class Distribution : uint8_t { uniform, normal };

/// Element i is `offset + scale * x`, where x depends only on `key` and `first_index + i`, and is uniform
/// between 0 and 1 or standard normal.
struct RandomFill {
  Tensor output;
  Distribution distribution;
  uint64_t key = 0;
  int64_t first_index = 0;
  float offset = 0;
  float scale = 1;

  Access access() const { return {{}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Drops element i where the uniform value of (key, i) is below `rate`, and scales the others to keep the
/// mean.
struct DropoutMask {
  float rate = 0;
  uint64_t key = 0;
};

/// A new mask, from the current rank's next key.
inline DropoutMask draw_dropout_mask(double rate) {
  require(rate >= 0 && static_cast<float>(rate) < 1, "a dropout rate must be at least 0 and below 1, not {}",
          rate);
  return {static_cast<float>(rate), rate > 0 ? Rank::current().keys().next() : 0};
}

/// Its own backward, given the same mask.
struct Dropout {
  Tensor input, output;
  DropoutMask mask;

  Access access() const { return {{input}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
