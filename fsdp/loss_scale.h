#pragma once

#include <algorithm>
#include <vector>

namespace sherd {

/// What fp16 gradients are multiplied by, so that small ones do not vanish. A power of two, so undoing it is
/// exact.
class LossScale {
 public:
  float value() const { return value_; }

  void update(bool overflowed) {
    if (overflowed) {
      value_ = std::max(value_ / 2, kLeast);
      clean_steps_ = 0;
    } else if (++clean_steps_ == kStepsToDouble) {
      clean_steps_ = 0;
      value_ = std::min(value_ * 2, kMost);
    }
  }

  std::vector<float> state() const { return {value_, static_cast<float>(clean_steps_)}; }
  static bool is_state(const std::vector<float>& state) {
    return state.size() == 2 && state[0] >= kLeast && state[0] <= kMost && state[1] >= 0 &&
           state[1] < kStepsToDouble;
  }
  void restore(const std::vector<float>& state) {
    value_ = state[0];
    clean_steps_ = static_cast<int>(state[1]);
  }

 private:
  static constexpr float kLeast = 0x1p-14F, kMost = 0x1p24F;
  static constexpr int kStepsToDouble = 200;

  /// Lower than is usual, because losses here are sums, not means.
  float value_ = 256;
  int clean_steps_ = 0;
};

}  // namespace sherd
