// Vectors of floats with ordinary arithmetic, and loops over them. Included once for each instruction set.
#if defined(SHERD_KERNELS_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHERD_KERNELS_CPU_SIMD_INL_H
#undef SHERD_KERNELS_CPU_SIMD_INL_H
#else
#define SHERD_KERNELS_CPU_SIMD_INL_H
#endif

#include "kernels/cpu/targets.h"

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using BitsTag = hn::RebindToUnsigned<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr BitsTag kBits;
inline constexpr int64_t kLanes = HWY_MAX_LANES_D(FloatTag);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Real {
  HWY_INLINE Real(hn::Vec<FloatTag> vector) : lanes(vector) {}
  HWY_INLINE Real(float value) : lanes(hn::Set(kFloats, value)) {}
  hn::Vec<FloatTag> lanes;
};

HWY_INLINE Real operator+(Real a, Real b) { return hn::Add(a.lanes, b.lanes); }
HWY_INLINE Real operator-(Real a, Real b) { return hn::Sub(a.lanes, b.lanes); }
HWY_INLINE Real operator*(Real a, Real b) { return hn::Mul(a.lanes, b.lanes); }
HWY_INLINE Real operator/(Real a, Real b) { return hn::Div(a.lanes, b.lanes); }
HWY_INLINE Real operator-(Real x) { return hn::Neg(x.lanes); }
HWY_INLINE void operator+=(Real& a, Real b) { a = a + b; }
HWY_INLINE Real is_greater(Real a, Real b) {
  return hn::IfThenElseZero(hn::Gt(a.lanes, b.lanes), Real(1.0F).lanes);
}
HWY_INLINE Real is_equal(Real a, Real b) {
  return hn::IfThenElseZero(hn::Eq(a.lanes, b.lanes), Real(1.0F).lanes);
}
HWY_INLINE Real choose(Real holds, Real a, Real b) {
  return hn::IfThenElse(hn::Ne(holds.lanes, hn::Zero(kFloats)), a.lanes, b.lanes);
}
HWY_INLINE Real reciprocal(Real x) { return 1.0F / x; }
HWY_INLINE Real abs(Real x) { return hn::Abs(x.lanes); }
HWY_INLINE Real sqrt(Real x) { return hn::Sqrt(x.lanes); }
HWY_INLINE Real cos(Real x) { return hn::Cos(kFloats, x.lanes); }
HWY_INLINE Real log1p(Real x) { return hn::Log1p(kFloats, x.lanes); }
HWY_INLINE float sum_of(Real x) { return hn::ReduceSum(kFloats, x.lanes); }

// A NaN must reach the loss or the gradient's norm, where it stops the update. Highway's functions are
// defined only on their finite ranges, so these wrappers supply the rest.

HWY_INLINE Real max(Real a, Real b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a.lanes, b.lanes), hn::IsNaN(a.lanes)), a.lanes, b.lanes);
}

HWY_INLINE float max_of(Real x) {
  return hn::AllFalse(kFloats, hn::IsNaN(x.lanes)) ? hn::ReduceMax(kFloats, x.lanes) : std::nanf("");
}

/// Adding this rounds a value n into the low bits, with the bias of an exponent of n - 1.
inline constexpr float kRounder = 0x1.8p23F + 126;

/// 2^n * e^(r * Unit), for r * Unit within ln 2 / 2 of zero, where `shifted` is n + kRounder.
template <float Unit>
HWY_INLINE Real scaled_exp(Real shifted, Real r) {
  // A minimax polynomial, within 1e-7. Doubling it makes up for n - 1, which keeps n = 128 finite.
  constexpr double kU = Unit, kU2 = kU * kU;
  constexpr std::array<float, 5> kC{2 * 0.999999707 * kU, 2 * 0.499991494 * kU2, 2 * 0.166676362 * kU2 * kU,
                                    2 * 0.0418979463 * kU2 * kU2, 2 * 0.00829032077 * kU2 * kU2 * kU};
  const Real doubled = 2.0F + r * (kC[0] + r * (kC[1] + r * (kC[2] + r * (kC[3] + r * kC[4]))));
  return doubled * hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kBits, shifted.lanes)));
}

/// For x <= 89, as in a softmax, in half the instructions of Highway's Exp. Below -86 it gives zero rather
/// than denormals, which would slow a matmul down.
HWY_INLINE Real bounded_exp(Real x) {
  const Real shifted = x * std::numbers::log2e_v<float> + kRounder, n = shifted - kRounder;
  const Real r = x - n * 0x1.62ep-1F - n * 0x1.0bfbe8p-15F;  // ln 2 in two parts, the first product exact
  return hn::IfThenZeroElse(hn::Lt(x.lanes, Real(-86.0F).lanes), scaled_exp<1.0F>(shifted, r).lanes);
}

/// The same for 2^x, which is cheaper where x is scaled anyway.
HWY_INLINE Real bounded_exp2(Real x) {
  const Real shifted = x + kRounder;
  return hn::IfThenZeroElse(hn::Lt(x.lanes, Real(-124.0F).lanes),
                            scaled_exp<std::numbers::ln2_v<float>>(shifted, x - (shifted - kRounder)).lanes);
}

HWY_INLINE Real exp(Real x) {
  return hn::IfThenElse(hn::Gt(x.lanes, Real(89.0F).lanes), Real(kInfinity).lanes, bounded_exp(x).lanes);
}

HWY_INLINE Real log(Real x) {
  const auto is_ordinary = hn::And(hn::Gt(x.lanes, hn::Zero(kFloats)), hn::IsFinite(x.lanes));
  const auto at_edge =
      hn::IfThenElse(hn::Eq(x.lanes, hn::Zero(kFloats)), Real(-kInfinity).lanes, sqrt(x).lanes);
  return hn::IfThenElse(is_ordinary, hn::Log(kFloats, x.lanes), at_edge);
}

HWY_INLINE Real tanh(Real x) {
  return hn::IfThenElse(hn::IsNaN(x.lanes), x.lanes, hn::Tanh(kFloats, x.lanes));
}

struct Bits {
  HWY_INLINE Bits(hn::Vec<BitsTag> vector) : lanes(vector) {}
  HWY_INLINE Bits(uint32_t value) : lanes(hn::Set(kBits, value)) {}
  hn::Vec<BitsTag> lanes;
};

HWY_INLINE Bits operator+(Bits a, Bits b) { return hn::Add(a.lanes, b.lanes); }
HWY_INLINE Bits operator*(Bits a, Bits b) { return hn::Mul(a.lanes, b.lanes); }
HWY_INLINE Bits operator^(Bits a, Bits b) { return hn::Xor(a.lanes, b.lanes); }
HWY_INLINE Bits operator>>(Bits x, int bits) { return hn::ShiftRightSame(x.lanes, bits); }
/// For values below 2^31.
HWY_INLINE Real to_real(Bits x) {
  return hn::ConvertTo(kFloats, hn::BitCast(hn::RebindToSigned<FloatTag>(), x.lanes));
}

#define SHERD_FORMULA HWY_INLINE
#include "kernels/formulas.inc"

/// The uniform values `offset` past some indices, which are given in halves.
HWY_INLINE Real uniform_at(uint64_t key, Bits low, Bits high, Bits offset) {
  const Bits sum = low + offset;
  return uniform(key, sum, high + hn::IfThenElseZero(hn::Lt(sum.lanes, low.lanes), hn::Set(kBits, 1)));
}

/// The uniform values of consecutive indices.
HWY_INLINE Real uniform_from(uint64_t key, int64_t first_index) {
  return uniform_at(key, static_cast<uint32_t>(first_index), static_cast<uint32_t>(first_index >> 32),
                    hn::Iota(kBits, 0));
}

HWY_INLINE Real mask_from(DropoutMask mask, int64_t first_index) {
  return dropout_factor(uniform_from(mask.key, first_index), mask.rate);
}

/// One vector's worth of a loop. Only the last one can have fewer elements than lanes.
struct Chunk {
  int64_t at;
  int64_t count = kLanes;

  HWY_INLINE Chunk shifted(int64_t offset) const { return {at + offset, count}; }

  /// `x`, with `filler` in the lanes past the end.
  HWY_INLINE Real pad(Real x, float filler) const {
    return count == kLanes ? x
                           : Real(hn::IfThenElse(hn::FirstN(kFloats, count), x.lanes, Real(filler).lanes));
  }
};

template <class Body>
HWY_INLINE HWY_FLATTEN void for_each_chunk(int64_t count, Body body) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) body(Chunk{at});
  if (at < count) body(Chunk{at, count - at});
}

/// `for_each_chunk` on all threads. The chunks are the same for any number of them, and so are the results.
template <class Body>
void for_each_flat_chunk(int64_t count, const Body& shared_body) {
  parallel_for(ceil_div(count, kLanes), kLanes, [&](Range chunks) HWY_ATTR {
    const Body body = shared_body;  // a local copy can stay in registers
    const int64_t first = chunks.begin * kLanes;
    for_each_chunk(std::min(count, chunks.end * kLanes) - first,
                   [&](Chunk chunk) HWY_ATTR { body(chunk.shifted(first)); });
  });
}

using HalvesTag = hn::Rebind<uint16_t, FloatTag>;
using Halves = hn::Vec<HalvesTag>;

#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2
// Before AVX2, Highway emulates fp16 without infinities, and an overflow would go unseen.
using Fp16Lanes = _Float16 __attribute__((vector_size(16)));
using Fp32Lanes = float __attribute__((vector_size(32)));

HWY_INLINE Real widen_fp16(Halves x) {
  const auto wide = __builtin_convertvector(reinterpret_cast<Fp16Lanes>(x.raw), Fp32Lanes);
  return hn::Dup128VecFromValues(kFloats, wide[0], wide[1], wide[2], wide[3]);
}

HWY_INLINE Halves narrow_to_fp16(Real x) {
  const Fp32Lanes wide{x.lanes.raw[0], x.lanes.raw[1], x.lanes.raw[2], x.lanes.raw[3]};
  return {reinterpret_cast<__m128i>(__builtin_convertvector(wide, Fp16Lanes))};
}
#else
HWY_INLINE Real widen_fp16(Halves x) {
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), x));
}

HWY_INLINE Halves narrow_to_fp16(Real x) {
  return hn::BitCast(HalvesTag(), hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>(), x.lanes));
}
#endif

HWY_INLINE Halves narrow_to_bf16(Real x) {
#if HWY_TARGET == HWY_AVX3
  // Highway has this instruction only in targets of its own, one for each vendor.
  if (has_avx512_bf16) [[likely]] {
    Halves narrow;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(narrow.raw) : "v"(x.lanes.raw));
    return narrow;
  }
#endif
  return hn::BitCast(HalvesTag(), hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, FloatTag>(), x.lanes));
}

HWY_INLINE Real widen(Halves x, DType dtype) {
  if (dtype == fp16) return widen_fp16(x);
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::bfloat16_t, FloatTag>(), x));
}

HWY_INLINE Halves narrow(Real x, DType dtype) {
  return dtype == fp16 ? narrow_to_fp16(x) : narrow_to_bf16(x);
}

HWY_INLINE uint16_t* halves_of(Elements elements) { return reinterpret_cast<uint16_t*>(elements.data); }

HWY_INLINE Real load_vector(Elements from, int64_t at) {
  if (from.dtype == fp32) return hn::LoadU(kFloats, from.floats() + at);
  return widen(hn::LoadU(HalvesTag(), halves_of(from) + at), from.dtype);
}

HWY_INLINE void store_vector(Elements to, int64_t at, Real x) {
  if (to.dtype == fp32) {
    hn::StoreU(x.lanes, kFloats, to.floats() + at);
  } else {
    hn::StoreU(narrow(x, to.dtype), HalvesTag(), halves_of(to) + at);
  }
}

// These two are long where the CPU has no masks, and every loop has them.

HWY_NOINLINE inline hn::Vec<FloatTag> load_part(Elements from, Chunk chunk) {
  if (from.dtype == fp32) return hn::LoadN(kFloats, from.floats() + chunk.at, chunk.count);
  return widen(hn::LoadN(HalvesTag(), halves_of(from) + chunk.at, chunk.count), from.dtype).lanes;
}

HWY_NOINLINE inline void store_part(Elements to, Chunk chunk, hn::Vec<FloatTag> x) {
  if (to.dtype == fp32) {
    hn::StoreN(x, kFloats, to.floats() + chunk.at, chunk.count);
  } else {
    hn::StoreN(narrow(x, to.dtype), HalvesTag(), halves_of(to) + chunk.at, chunk.count);
  }
}

/// Lanes past the end are zero.
HWY_INLINE Real load(Elements from, Chunk chunk) {
  return chunk.count == kLanes ? load_vector(from, chunk.at) : Real(load_part(from, chunk));
}

HWY_INLINE void store(Elements to, Chunk chunk, Real x) {
  if (chunk.count == kLanes) {
    store_vector(to, chunk.at, x);
  } else {
    store_part(to, chunk, x.lanes);
  }
}

HWY_INLINE void store(Elements to, Chunk chunk, Real x, bool accumulate) {
  store(to, chunk, accumulate ? load(to, chunk) + x : x);
}

/// `convert` for floats, inlined for short rows.
HWY_INLINE void copy_row(Elements from, Elements to, int64_t count) {
  for_each_chunk(count, [=](Chunk chunk) HWY_ATTR { store(to, chunk, load(from, chunk)); });
}

/// Calls `visit` with a function that returns its argument, but tells the compiler that the dtype is `dtype`.
/// That takes the branches on it out of a hot loop.
template <class Visit>
HWY_INLINE void with_known_dtype(DType dtype, const Visit& visit) {
  with_constant<fp16>(dtype, [&]<class Known>(Known) HWY_ATTR {
    visit([](Elements elements) { return Elements(elements.data, Known::value); });
  });
}

/// The sum of `term(chunk)` over a row.
template <class Term>
HWY_INLINE float sum_over(int64_t count, Term term) {
  Real sum = 0.0F;
  for_each_chunk(count, [&](Chunk chunk) HWY_ATTR { sum += chunk.pad(term(chunk), 0); });
  return sum_of(sum);
}

/// Adds up the rows of a small fp32 matrix, such as one partial result from each thread, unless `to` is
/// absent.
HWY_INLINE void sum_rows(Elements matrix, int64_t rows, int64_t width, Elements to, bool accumulate = false) {
  if (!to) return;
  for_each_chunk(width, [&](Chunk chunk) HWY_ATTR {
    Real sum = 0.0F;
    for (int64_t row = 0; row < rows; ++row) sum += load(matrix.floats() + row * width, chunk);
    store(to, chunk, sum, accumulate);
  });
}

/// The greatest of a row, to subtract before exponentials. It may pass over a NaN, which those then keep.
HWY_INLINE float peak_of(Elements row, int64_t count) {
  Real peak = -kInfinity;
  for_each_chunk(count, [&](Chunk chunk) HWY_ATTR {
    peak = hn::Max(peak.lanes, chunk.pad(load(row, chunk), -kInfinity).lanes);
  });
  return hn::ReduceMax(kFloats, peak.lanes);
}

}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
