#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace sherd {

enum class DType : uint8_t { fp32, bf16, fp16, int32, int64, uint8 };
using enum DType;

struct DTypeTraits {
  DType dtype;
  std::string_view name;
  std::string_view safetensors_name;
  int64_t bytes;
};

inline constexpr std::array<DTypeTraits, 6> kDTypes{{
    {fp32, "fp32", "F32", 4},
    {bf16, "bf16", "BF16", 2},
    {fp16, "fp16", "F16", 2},
    {int32, "int32", "I32", 4},
    {int64, "int64", "I64", 8},
    {uint8, "uint8", "U8", 1},
}};

constexpr const DTypeTraits& traits_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr int64_t size_of(DType dtype) { return traits_of(dtype).bytes; }
constexpr bool is_floating(DType dtype) { return dtype <= fp16; }
constexpr std::string_view format_as(DType dtype) { return traits_of(dtype).name; }

/// The dtype whose elements are the C++ type `T`. The 16-bit floats have none: convert them to read them.
template <class T>
constexpr DType dtype_of() = delete;
template <>
constexpr DType dtype_of<float>() {
  return fp32;
}
template <>
constexpr DType dtype_of<int32_t>() {
  return int32;
}
template <>
constexpr DType dtype_of<int64_t>() {
  return int64;
}
template <>
constexpr DType dtype_of<uint8_t>() {
  return uint8;
}

}  // namespace sherd
