#pragma once

#include <cstddef>

#include "runtime/tensor.h"

namespace sherd::kernels {

/// A pointer to elements whose dtype is known only at run time. One kernel so serves every mix of dtypes, for
/// the price of a well-predicted branch for each vector.
struct Elements {
  Elements() = default;
  Elements(std::byte* address, DType type) : data(address), dtype(type) {}
  Elements(float* floats) : data(reinterpret_cast<std::byte*>(floats)) {}
  Elements(const Tensor& tensor) : data(tensor.data()), dtype(tensor.dtype()) {}

  explicit operator bool() const { return data != nullptr; }
  /// Null stays null, so that absent operands need no special case.
  Elements operator+(int64_t count) const {
    return {data != nullptr ? data + count * size_of(dtype) : nullptr, dtype};
  }
  float* floats() const { return reinterpret_cast<float*>(data); }

  std::byte* data = nullptr;
  DType dtype = fp32;
};

/// Copies consecutive elements between any dtypes, on the calling thread.
void convert(Elements from, Elements to, int64_t count);
void set_zero(Elements to, int64_t count);

/// Working memory for the length of a scope. Each thread keeps it for its next kernel.
class Scratch : public Elements {
 public:
  explicit Scratch(int64_t count, DType type = fp32);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();
};

}  // namespace sherd::kernels
