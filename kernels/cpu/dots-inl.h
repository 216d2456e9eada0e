// Products of matrices that fit the nearest caches. At this size oneDNN spends as long on calling and packing
// as on multiplying. Included once for each instruction set.
#if defined(SHERD_KERNELS_CPU_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHERD_KERNELS_CPU_DOTS_INL_H
#undef SHERD_KERNELS_CPU_DOTS_INL_H
#else
#define SHERD_KERNELS_CPU_DOTS_INL_H
#endif

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {

/// Both sides of every matrix here are multiples of this.
inline constexpr int64_t kDotSide = 16;

/// What tensors of a dtype are multiplied in: bf16 if the CPU has an instruction for it, and otherwise fp32.
inline DType dot_dtype([[maybe_unused]] DType dtype) {
#if HWY_TARGET == HWY_AVX3
  if (dtype == bf16 && has_avx512_bf16) return bf16;
#endif
  return fp32;
}

/// The rows or the columns of a matrix, as 32-bit words: one fp32, or two neighbouring bf16 of a line.
struct Lines {
  const float* first;
  int64_t count, words;
  int64_t line_stride, word_stride;
  DType dtype;

  Lines some(Range lines) const {
    return {first + lines.begin * line_stride, lines.size(), words, line_stride, word_stride, dtype};
  }
  /// Each line, cut down to some of its elements.
  Lines cut(Range elements) const {
    const int shift = dtype == fp32 ? 0 : 1;
    const float* const start = first + (elements.begin >> shift) * word_stride;
    return {start, count, elements.size() >> shift, line_stride, word_stride, dtype};
  }
};

inline Lines rows_of(const Matrix& matrix) {
  const int shift = matrix.first.dtype == fp32 ? 0 : 1;
  return {matrix.first.floats(),  matrix.rows, matrix.columns >> shift,
          matrix.stride >> shift, 1,           matrix.first.dtype};
}

/// They lie side by side. `room` is as large as the matrix.
inline Lines columns_of(const Matrix matrix, const Elements room) {
  if (matrix.first.dtype == fp32)
    return {matrix.first.floats(), matrix.columns, matrix.rows, 1, matrix.stride, fp32};
  const hn::Repartition<uint16_t, FloatTag> pairs;
  for (int64_t row = 0; row < matrix.rows; row += 2) {
    for (int64_t at = 0; at < matrix.columns; at += kLanes) {
      const auto half = [&](int64_t index) HWY_ATTR {
        return hn::ResizeBitCast(
            pairs, hn::LoadU(HalvesTag(), halves_of(matrix.first) + index * matrix.stride + at));
      };
      hn::StoreU(hn::BitCast(kFloats, hn::InterleaveWholeLower(pairs, half(row), half(row + 1))), kFloats,
                 room.floats() + row / 2 * matrix.columns + at);
    }
  }
  return {room.floats(), matrix.columns, matrix.rows / 2, 1, matrix.columns, bf16};
}

/// Copies rows into `room` so that they lie side by side, as columns do.
inline Lines side_by_side(const Lines rows, const Elements room) {
  const hn::Full128<float> four;
  for (int64_t line = 0; line < rows.count; line += 4) {
    for (int64_t word = 0; word < rows.words; word += 4) {
      const auto from = [&](int64_t index) HWY_ATTR {
        return hn::LoadU(four, rows.first + (line + index) * rows.line_stride + word);
      };
      const auto to = [&](int64_t index, auto words) HWY_ATTR {
        hn::StoreU(words, four, room.floats() + (word + index) * rows.count + line);
      };
      const auto a = hn::InterleaveLower(four, from(0), from(2)),
                 b = hn::InterleaveLower(four, from(1), from(3));
      const auto c = hn::InterleaveUpper(four, from(0), from(2)),
                 d = hn::InterleaveUpper(four, from(1), from(3));
      to(0, hn::InterleaveLower(four, a, b));
      to(1, hn::InterleaveUpper(four, a, b));
      to(2, hn::InterleaveLower(four, c, d));
      to(3, hn::InterleaveUpper(four, c, d));
    }
  }
  return {room.floats(), rows.count, rows.words, 1, rows.count, rows.dtype};
}

template <DType Type>
HWY_INLINE void add_product(hn::Vec<FloatTag>& sum, hn::Vec<FloatTag> a, hn::Vec<FloatTag> b) {
  if constexpr (Type == fp32) sum = hn::MulAdd(a, b, sum);
#if HWY_TARGET == HWY_AVX3
  if constexpr (Type == bf16) asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
}

inline constexpr int64_t kSumRegisters = HWY_REGISTERS / 2;

/// Takes bands of `Vectors` vectors from the right side's lines, and narrower ones for the rest.
template <DType Type, int64_t Vectors = kSumRegisters / 4>
HWY_NOINLINE void dots_in_bands(const Lines left, const Lines right, const Matrix sums, bool accumulate) {
  constexpr int64_t kRows = std::min<int64_t>(8, kSumRegisters / Vectors), kBand = Vectors * kLanes;
  int64_t column = 0;
  for (; column + kBand <= right.count; column += kBand) {
    for (int64_t row = 0; row < left.count; row += kRows) {
      std::array<hn::Vec<FloatTag>, kRows * Vectors> totals;
      HWY_UNROLL(16) for (auto& total : totals) total = hn::Zero(kFloats);
      const float* a = left.first + row * left.line_stride;
      const float* b = right.first + column;
      for (int64_t word = 0; word < left.words; ++word, a += left.word_stride, b += right.word_stride) {
        HWY_UNROLL(16) for (int64_t i = 0; i < kRows * Vectors; ++i) {
          add_product<Type>(totals[i], hn::Set(kFloats, a[i / Vectors * left.line_stride]),
                            hn::LoadU(kFloats, b + i % Vectors * kLanes));
        }
      }
      HWY_UNROLL(16) for (int64_t i = 0; i < kRows * Vectors; ++i) {
        float* const to =
            sums.first.floats() + (row + i / Vectors) * sums.stride + column + i % Vectors * kLanes;
        hn::StoreU(accumulate ? hn::Add(totals[i], hn::LoadU(kFloats, to)) : totals[i], kFloats, to);
      }
    }
  }
  if constexpr (Vectors > 1) {
    const Range rest{column, right.count};
    if (!rest.empty())
      dots_in_bands<Type, Vectors / 2>(left, right.some(rest), sums.block({0, sums.rows}, rest), accumulate);
  }
}

/// Sets or adds to fp32 `sums[i][j]` the dot product of `left`'s line i and `right`'s line j. The right
/// side's lines lie side by side.
inline void dots(const Lines& left, const Lines& right, const Matrix& sums, bool accumulate = false) {
  (left.dtype == fp32 ? dots_in_bands<fp32> : dots_in_bands<bf16>)(left, right, sums, accumulate);
}

}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
