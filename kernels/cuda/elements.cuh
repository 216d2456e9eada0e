#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include "kernels/cuda/lanes.cuh"

// Loads and stores of any floating dtype. They move 16 bytes at a time wherever the address allows.
namespace sherd::kernels::cuda {

/// A pointer to elements whose dtype is known only at run time. One kernel so serves every mix of dtypes, for
/// the price of a branch that all threads take alike.
struct Elements {
  Elements() = default;
  __host__ __device__ Elements(float* floats) : data(reinterpret_cast<std::byte*>(floats)) {}
  Elements(const Tensor& tensor) : data(tensor.data()), dtype(tensor.dtype()) {}
  __host__ __device__ Elements(std::byte* address, DType type) : data(address), dtype(type) {}

  __host__ __device__ explicit operator bool() const { return data != nullptr; }
  SHERD_FORMULA Elements operator+(int64_t count) const {
    return {data + count * (dtype == fp32 ? 4 : 2), dtype};
  }
  template <class T>
  SHERD_FORMULA T* as() const {
    return reinterpret_cast<T*>(data);
  }

  std::byte* data = nullptr;
  DType dtype = fp32;
};

/// One thread's worth of a loop: `count` elements from `at` on, `stride` apart.
struct Chunk {
  /// The one at `index` among those that cover `size` elements.
  static SHERD_FORMULA Chunk of(int64_t index, int64_t size) {
    const int64_t at = index * kLanes;
    return {at, size - at < kLanes ? static_cast<int>(size - at) : kLanes};
  }

  SHERD_FORMULA Chunk shifted(int64_t offset) const { return {at + offset, count, stride}; }
  /// `x`, with `filler` in the lanes past the end.
  SHERD_FORMULA Real pad(Real x, float filler) const {
    return Real::of([&](int lane) { return lane < count ? x[lane] : filler; });
  }

  int64_t at = 0;
  int count = kLanes;
  int64_t stride = 1;
};

__host__ __device__ constexpr int64_t chunks_in(int64_t size) { return ceil_div(size, kLanes); }

SHERD_FORMULA float load_one(Elements from, int64_t at) {
  if (from.dtype == fp32) return from.as<float>()[at];
  return from.dtype == bf16 ? __bfloat162float(from.as<__nv_bfloat16>()[at])
                            : __half2float(from.as<__half>()[at]);
}

SHERD_FORMULA void store_one(Elements to, int64_t at, float x) {
  if (to.dtype == fp32) {
    to.as<float>()[at] = x;
  } else if (to.dtype == bf16) {
    to.as<__nv_bfloat16>()[at] = __float2bfloat16_rn(x);
  } else {
    to.as<__half>()[at] = __float2half_rn(x);
  }
}

/// Where a chunk lies as whole 16-byte words. Null if it does not.
SHERD_FORMULA uint4* words_of(Elements elements, Chunk chunk) {
  std::byte* const first = (elements + chunk.at).data;
  const bool fits =
      chunk.count == kLanes && chunk.stride == 1 && reinterpret_cast<uintptr_t>(first) % 16 == 0;
  return fits ? reinterpret_cast<uint4*>(first) : nullptr;
}

template <class To, class From>
SHERD_FORMULA To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

/// Lanes past the end are zero.
SHERD_FORMULA Real load(Elements from, Chunk chunk) {
  const uint4* const words = words_of(from, chunk);
  if (words == nullptr) {
    return Real::of(
        [&](int i) { return i < chunk.count ? load_one(from, chunk.at + i * chunk.stride) : 0.0F; });
  }
  const uint4 first = words[0];
  if (from.dtype == fp32) return same_bits<Real>(std::array<uint4, 2>{first, words[1]});
  if (from.dtype == bf16) {
    const auto halves = same_bits<std::array<__nv_bfloat16, kLanes>>(first);
    return Real::of([&](int i) { return __bfloat162float(halves[i]); });
  }
  const auto halves = same_bits<std::array<__half, kLanes>>(first);
  return Real::of([&](int i) { return __half2float(halves[i]); });
}

SHERD_FORMULA void store_words(uint4* words, DType dtype, Real x) {
  if (dtype == fp32) {
    const auto both = same_bits<std::array<uint4, 2>>(x);
    words[0] = both[0];
    words[1] = both[1];
  } else {
    const auto pair = [&](int i) {
      return dtype == bf16 ? same_bits<uint32_t>(__floats2bfloat162_rn(x[i], x[i + 1]))
                           : same_bits<uint32_t>(__floats2half2_rn(x[i], x[i + 1]));
    };
    words[0] = {pair(0), pair(2), pair(4), pair(6)};
  }
}

SHERD_FORMULA void store(Elements to, Chunk chunk, Real x) {
  if (uint4* const words = words_of(to, chunk)) {
    store_words(words, to.dtype, x);
  } else {
    for_each_lane([&](int i) {
      if (i < chunk.count) store_one(to, chunk.at + i * chunk.stride, x[i]);
    });
  }
}

SHERD_FORMULA void store(Elements to, Chunk chunk, Real x, bool accumulate) {
  store(to, chunk, accumulate ? load(to, chunk) + x : x);
}

/// `x` as it would come back from memory.
SHERD_FORMULA Real rounded(Real x, DType dtype) {
  if (dtype == fp32) return x;
  return Real::of([&](int i) {
    return dtype == bf16 ? __bfloat162float(__float2bfloat16_rn(x[i])) : __half2float(__float2half_rn(x[i]));
  });
}

}  // namespace sherd::kernels::cuda
