#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/arithmetic.h"
#include "runtime/dtype.h"
#include "runtime/place.h"
#include "runtime/shape.h"

namespace sherd {

struct Storage;

/// A tensor's bytes on the host. They may be a copy, which then lives as long as this does.
struct HostBytes : std::span<const std::byte> {
  std::shared_ptr<const void> owner;
};

/// A strided view of shared memory on the current rank. Copies are cheap, and refer to the same elements.
/// A default-constructed tensor is absent, and converts to false.
class Tensor {
 public:
  /// Sets `piece` to the bytes of a tensor that begin at `offset`.
  using Source = std::function<void(std::span<std::byte> piece, int64_t offset)>;

  Tensor() = default;

  /// A contiguous tensor whose elements are not set.
  static Tensor empty(const Shape& shape, DType dtype, Place place = Place::device);
  static Tensor empty_like(const Tensor& other) { return empty(other.shape(), other.dtype()); }

  /// A copy of host values.
  template <class T>
  static Tensor from(const std::vector<T>& values, const Shape& shape) {
    return from_bytes(std::as_bytes(std::span(values)), shape, dtype_of<T>());
  }
  static Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype);
  /// The same, for bytes that need not be in memory first.
  static Tensor from_source(const Source& source, const Shape& shape, DType dtype);

  explicit operator bool() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// In elements.
  const Shape& strides() const { return strides_; }
  int ndim() const { return shape_.ndim(); }
  int64_t size(int dim) const { return shape_[dim]; }
  int64_t numel() const { return shape_.numel(); }
  int64_t bytes() const { return numel() * size_of(dtype_); }
  bool is_contiguous() const;
  Place place() const;
  /// True if it is contiguous and no other tensor shares its storage, so that its owner may write in place.
  bool can_overwrite() const { return storage_.use_count() == 1 && is_contiguous(); }

  /// The same elements in another shape, of which one size may be -1. The tensor must be contiguous.
  Tensor view(Shape shape) const;
  /// A matrix of the last dimension by all the others. The tensor must be contiguous.
  Tensor as_rows() const { return view({shape_.product(0, shape_.index(-1)), size(-1)}); }
  Tensor slice(int dim, Range range) const;
  Tensor transpose(int a = -2, int b = -1) const;
  /// Repeats dimensions of size 1, and adds leading ones, without copying.
  Tensor expand(const Shape& shape) const;

  /// Waits for the elements of a contiguous tensor, and returns them.
  HostBytes host_bytes() const;
  /// Starts copying a small contiguous tensor to the host. The returned function waits for the bytes that the
  /// tensor has now, but not for work that is queued later.
  std::function<std::vector<std::byte>()> start_download() const;
  template <class T>
  std::vector<T> to_vector() const {
    require_dtype(dtype_of<T>());
    const HostBytes elements = host_bytes();
    const T* const first = reinterpret_cast<const T*>(elements.data());
    return {first, first + numel()};
  }

  /// The first element, without waiting: for work that runs on a stream, since it may be on a GPU. Null if
  /// the tensor is absent.
  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  Storage* storage() const { return storage_.get(); }

 private:
  void require_dtype(DType dtype) const;

  std::shared_ptr<Storage> storage_;
  std::byte* data_ = nullptr;
  Shape shape_;
  Shape strides_;
  DType dtype_ = fp32;
};

}  // namespace sherd
