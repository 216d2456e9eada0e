#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace sherd {

enum class Decay : uint8_t { cosine, linear, constant };

/// A linear rise to the peak, and then a fall that would reach zero one step after the last.
struct LrSchedule {
  double peak = 0;
  Decay decay = Decay::cosine;
  int64_t warmup_steps = 0;

  /// Steps count from 1.
  double at(int64_t step, int64_t steps) const {
    if (step <= warmup_steps) return peak * static_cast<double>(step) / static_cast<double>(warmup_steps);
    const double done =
        static_cast<double>(step - 1 - warmup_steps) / static_cast<double>(steps - warmup_steps);
    if (decay == Decay::cosine) return peak * (1 + std::cos(std::numbers::pi * done)) / 2;
    return decay == Decay::linear ? peak * (1 - done) : peak;
  }
};

}  // namespace sherd
