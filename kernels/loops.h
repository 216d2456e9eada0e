#pragma once

#include <array>
#include <limits>
#include <vector>

#include "runtime/tensor.h"

// What the elementwise loops of all back ends share.
namespace sherd::kernels {

inline constexpr int kMaxOperands = 5;

struct Dimension {
  int64_t size = 1;
  std::array<int64_t, kMaxOperands> strides{};
};

/// The dimensions from the last to the first, with neighbours merged wherever every operand allows it.
std::vector<Dimension> merge_dimensions(const std::vector<const Tensor*>& operands);

/// Calls `visit` with `op` as a constant, so that each loop is compiled for just one formula.
template <auto Last, class Visit>
void with_constant(decltype(Last) op, const Visit& visit) {
  if (op == Last) {
    visit(std::integral_constant<decltype(Last), Last>());
  } else if constexpr (static_cast<int>(Last) > 0) {
    with_constant<static_cast<decltype(Last)>(static_cast<int>(Last) - 1)>(op, visit);
  }
}

/// So that an index too large for its new type stays out of range.
template <class Integer>
constexpr Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return value > static_cast<double>(Limits::min()) ? static_cast<Integer>(value) : Limits::min();
}

}  // namespace sherd::kernels
