#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

namespace sherd {

/// The sizes, or the strides, of a tensor's dimensions. A negative dimension counts from the end.
class Shape {
 public:
  static constexpr int kMaxDims = 8;
  /// Of a parameter, or of a tensor in a file. Sums of the bytes of a model's then cannot overflow.
  static constexpr int64_t kMostStoredElements = int64_t{1} << 36;

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes);

  int ndim() const { return ndim_; }
  int64_t numel() const { return product(0, ndim_); }
  /// The product of the sizes of dimensions `first` up to, but not including, `last`.
  int64_t product(int first, int last) const;

  /// Checks `dim`, and counts it from the front.
  int index(int dim) const;
  int64_t operator[](int dim) const { return sizes_[index(dim)]; }
  int64_t& operator[](int dim) { return sizes_[index(dim)]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + ndim_; }

  void push_back(int64_t size);
  Shape with(int dim, int64_t size) const;
  Shape without(int dim) const;

  bool operator==(const Shape&) const = default;

 private:
  std::array<int64_t, kMaxDims> sizes_{};
  int ndim_ = 0;
};

std::string format_as(const Shape& shape);

/// Whether no size is negative, and those that are not zero multiply to at most `most`. It cannot overflow,
/// so it is what to ask first of a shape from a file.
bool is_within(const Shape& shape, int64_t most);

/// The shape that both operands expand to, by NumPy's rules.
Shape broadcast(const Shape& a, const Shape& b);

}  // namespace sherd

/// `format_as` alone is ambiguous in a program that includes <fmt/ranges.h>.
template <>
struct fmt::formatter<sherd::Shape> : formatter<std::string> {
  auto format(const sherd::Shape& shape, format_context& context) const {
    return formatter<std::string>::format(format_as(shape), context);
  }
};
