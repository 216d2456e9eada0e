#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <numbers>

#include "kernels/elementwise.h"

#define SHERD_FORMULA __device__ __forceinline__

// The numbers that one GPU thread works on: eight at a time, which are 16 bytes of a 16-bit dtype.
namespace sherd::kernels::cuda {

inline constexpr int kLanes = 8;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Calls `visit` on each index below `Count`, unrolled, so that arrays indexed by it stay in registers.
template <int Count, class Visit>
SHERD_FORMULA void unroll(const Visit& visit) {
#pragma unroll
  for (int index = 0; index < Count; ++index) visit(index);
}

template <class Visit>
SHERD_FORMULA void for_each_lane(const Visit& visit) {
  unroll<kLanes>(visit);
}

template <class T>
struct Lanes {
  SHERD_FORMULA Lanes(T value = 0) {
    for_each_lane([&](int lane) { values[lane] = value; });
  }

  template <class Value>
  static SHERD_FORMULA Lanes of(const Value& value_at) {
    Lanes result;
    for_each_lane([&](int lane) { result[lane] = value_at(lane); });
    return result;
  }

  SHERD_FORMULA T& operator[](int lane) { return values[lane]; }
  SHERD_FORMULA T operator[](int lane) const { return values[lane]; }

  std::array<T, kLanes> values;
};

using Real = Lanes<float>;
using Bits = Lanes<uint32_t>;

/// Keeps a NaN, which must reach the loss or the gradient's norm.
SHERD_FORMULA float greater_of(float a, float b) { return a > b || std::isnan(a) ? a : b; }

#define SHERD_LANEWISE(Result, signature, expression)     \
  SHERD_FORMULA Result signature {                        \
    return Result::of([&](int i) { return expression; }); \
  }
SHERD_LANEWISE(Real, operator+(Real a, Real b), a[i] + b[i])
SHERD_LANEWISE(Real, operator-(Real a, Real b), a[i] - b[i])
SHERD_LANEWISE(Real, operator*(Real a, Real b), a[i] * b[i])
SHERD_LANEWISE(Real, operator/(Real a, Real b), a[i] / b[i])
SHERD_LANEWISE(Real, operator-(Real x), -x[i])
SHERD_LANEWISE(Real, is_greater(Real a, Real b), a[i] > b[i] ? 1.0F : 0.0F)
SHERD_LANEWISE(Real, is_equal(Real a, Real b), a[i] == b[i] ? 1.0F : 0.0F)
SHERD_LANEWISE(Real, choose(Real holds, Real a, Real b), holds[i] != 0 ? a[i] : b[i])
SHERD_LANEWISE(Real, max(Real a, Real b), greater_of(a[i], b[i]))
SHERD_LANEWISE(Real, reciprocal(Real x), 1 / x[i])
SHERD_LANEWISE(Real, abs(Real x), fabsf(x[i]))
SHERD_LANEWISE(Real, sqrt(Real x), sqrtf(x[i]))
// cosf would keep a table for huge angles in local memory.
SHERD_LANEWISE(Real, cos(Real x), cospif(x[i] * std::numbers::inv_pi_v<float>))
SHERD_LANEWISE(Real, exp(Real x), expf(x[i]))
SHERD_LANEWISE(Real, log(Real x), logf(x[i]))
SHERD_LANEWISE(Real, log1p(Real x), log1pf(x[i]))
SHERD_LANEWISE(Real, tanh(Real x), tanhf(x[i]))
SHERD_LANEWISE(Bits, operator+(Bits a, Bits b), a[i] + b[i])
SHERD_LANEWISE(Bits, operator*(Bits a, Bits b), a[i] * b[i])
SHERD_LANEWISE(Bits, operator^(Bits a, Bits b), a[i] ^ b[i])
SHERD_LANEWISE(Bits, operator>>(Bits x, int bits), x[i] >> bits)
SHERD_LANEWISE(Real, to_real(Bits x), static_cast<float>(x[i]))

SHERD_FORMULA void operator+=(Real& a, Real b) { a = a + b; }

#include "kernels/formulas.inc"

/// The same formulas on the hardware's approximate exponential and reciprocal. Their error is a few ulps of
/// fp32, far below the rounding of a 16-bit output.
struct Approximate {
#pragma push_macro("SHERD_FORMULA")
#undef SHERD_FORMULA
#define SHERD_FORMULA static __device__ __forceinline__
  SHERD_LANEWISE(Real, exp(Real x), __expf(x[i]))
  SHERD_LANEWISE(Real, reciprocal(Real x), __fdividef(1, x[i]))
#include "kernels/formulas.inc"  // NOLINT(readability-duplicate-include)
#pragma pop_macro("SHERD_FORMULA")
};
#undef SHERD_LANEWISE

/// The uniform values of the indices `first`, `first + step` and so on.
SHERD_FORMULA Real uniform_from(uint64_t key, int64_t first, int64_t step = 1) {
  return uniform(key, Bits::of([&](int i) { return static_cast<uint32_t>(first + i * step); }),
                 Bits::of([&](int i) { return static_cast<uint32_t>((first + i * step) >> 32); }));
}

}  // namespace sherd::kernels::cuda
