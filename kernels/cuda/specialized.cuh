#pragma once

#include <initializer_list>
#include <optional>

#include "kernels/cuda/elements.cuh"

// A hot kernel is a template over its type of element pointer, `E`. With `Elements` it is the general path,
// for any dtypes and alignment. With `AlignedElements` its loads have no branches, so they are issued
// together.
namespace sherd::kernels::cuda {

/// A pointer to elements of dtype `Type`, whose chunks are all complete, contiguous and aligned to 16 bytes.
template <DType Type>
struct AlignedElements {
  static_assert(Type == bf16 || Type == fp32);

  AlignedElements() = default;
  AlignedElements(const Tensor& tensor) : data(tensor.data()) {}
  __host__ __device__ explicit AlignedElements(std::byte* address) : data(address) {}

  __host__ __device__ explicit operator bool() const { return data != nullptr; }
  SHERD_FORMULA operator Elements() const { return {data, Type}; }
  SHERD_FORMULA AlignedElements operator+(int64_t count) const {
    return AlignedElements(data + count * (Type == fp32 ? 4 : 2));
  }

  std::byte* data = nullptr;
};

template <class E>
inline constexpr bool kIsSpecialized = !std::is_same_v<E, Elements>;
template <class E>
inline constexpr bool kIsBf16 = std::is_same_v<E, AlignedElements<bf16>>;
/// For the fp32 operands of a kernel whose other operands are `E`.
template <class E>
using Fp32Elements = std::conditional_t<kIsSpecialized<E>, AlignedElements<fp32>, Elements>;

/// `elements` as an `E`, which they must suit.
template <class E>
SHERD_FORMULA E specialize(Elements elements) {
  if constexpr (kIsSpecialized<E>) {
    return E(elements.data);
  } else {
    return elements;
  }
}

/// The chunk at `index` in a row of `width` elements.
template <class E>
SHERD_FORMULA Chunk get_chunk(int index, int width) {
  return kIsSpecialized<E> ? Chunk{index * kLanes} : Chunk::of(index, width);
}

/// A loaded chunk in as few registers as possible: bf16 is not widened until `unpack`.
template <class E>
using Packed = std::conditional_t<kIsBf16<E>, uint4, Real>;

SHERD_FORMULA Real unpack(Real x) { return x; }
SHERD_FORMULA Real unpack(uint4 packed) {
  const auto pairs = same_bits<std::array<uint32_t, kLanes / 2>>(packed);
  return Real::of(
      [&](int i) { return same_bits<float>(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000); });
}

SHERD_FORMULA Real load_packed(Elements from, Chunk chunk) { return load(from, chunk); }
template <DType Type>
SHERD_FORMULA Packed<AlignedElements<Type>> load_packed(AlignedElements<Type> from, Chunk chunk) {
  const auto* const words = reinterpret_cast<const uint4*>((from + chunk.at).data);
  if constexpr (Type == bf16) {
    return words[0];
  } else {
    return same_bits<Real>(std::array<uint4, 2>{words[0], words[1]});
  }
}

template <DType Type>
SHERD_FORMULA Real load(AlignedElements<Type> from, Chunk chunk) {
  return unpack(load_packed(from, chunk));
}

template <DType Type>
SHERD_FORMULA void store(AlignedElements<Type> to, Chunk chunk, Real x) {
  store_words(reinterpret_cast<uint4*>((to + chunk.at).data), Type, x);
}

/// `curve<Op>(x)`, as accurate as a result of type `Output` needs.
template <UnaryOp Op, class Output>
SHERD_FORMULA Curve evaluate_curve(Real x) {
  if constexpr (kIsBf16<Output>) {
    const auto [value, slope] = Approximate::curve<Op>(x);
    return {value, slope};
  } else {
    return curve<Op>(x);
  }
}

/// Returns the dtype with which all defined `operands` can be `AlignedElements`, if there is one.
inline std::optional<DType> find_specialized_dtype(std::span<const Tensor> operands) {
  std::optional<DType> dtype;
  for (const Tensor& operand : operands) {
    if (!operand) continue;
    bool is_aligned = operand.ndim() > 0 && operand.size(-1) % kLanes == 0 && operand.strides()[-1] == 1 &&
                      reinterpret_cast<uintptr_t>(operand.data()) % 16 == 0;
    for (int dim = 0; dim < operand.ndim() - 1; ++dim)
      is_aligned = is_aligned && (operand.size(dim) == 1 || operand.strides()[dim] % kLanes == 0);
    if (!is_aligned || operand.dtype() != dtype.value_or(operand.dtype())) return std::nullopt;
    dtype = operand.dtype();
  }
  return dtype == bf16 || dtype == fp32 ? dtype : std::nullopt;
}

inline std::optional<DType> find_specialized_dtype(std::initializer_list<Tensor> operands) {
  return find_specialized_dtype(std::span(operands));
}

/// Calls `launch_kernel(E())` with the `AlignedElements` of `dtype`, or without a dtype with `Elements`.
template <class Launch>
void dispatch_path(std::optional<DType> dtype, const Launch& launch_kernel) {
  Rank::current().trace().record_path(dtype ? "specialized" : "general");
  if (dtype == bf16) {
    launch_kernel(AlignedElements<bf16>());
  } else if (dtype == fp32) {
    launch_kernel(AlignedElements<fp32>());
  } else {
    launch_kernel(Elements());
  }
}

}  // namespace sherd::kernels::cuda
