#include "runtime/tensor.h"

#include <algorithm>

#include "runtime/error.h"
#include "runtime/rank.h"
#include "runtime/storage.h"

namespace sherd {
namespace {

constexpr int64_t kMaxTensorBytes = int64_t{1} << 60;

Shape contiguous_strides(const Shape& shape) {
  Shape strides;
  for (int dim = 0; dim < shape.ndim(); ++dim) strides.push_back(shape.product(dim + 1, shape.ndim()));
  return strides;
}

int64_t checked_bytes(const Shape& shape, DType dtype) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    require(size >= 0 && bytes <= kMaxTensorBytes / std::max<int64_t>(size, 1), "no tensor can have shape {}",
            shape);
    bytes *= size;
  }
  return bytes;
}

}  // namespace

Tensor Tensor::empty(const Shape& shape, DType dtype, Place place) {
  Tensor tensor;
  tensor.storage_ = std::make_shared<Storage>(Rank::current().allocator(place), checked_bytes(shape, dtype));
  tensor.data_ = tensor.storage_->block.data;
  tensor.shape_ = shape;
  tensor.strides_ = contiguous_strides(shape);
  tensor.dtype_ = dtype;
  return tensor;
}

Tensor Tensor::from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype) {
  require(std::ssize(bytes) == checked_bytes(shape, dtype), "{} values do not fill shape {}",
          std::ssize(bytes) / size_of(dtype), shape);
  const auto copy = [&](std::span<std::byte> piece, int64_t offset) {
    std::ranges::copy(bytes.subspan(offset, piece.size()), piece.begin());
  };
  return from_source(copy, shape, dtype);
}

Tensor Tensor::from_source(const Source& source, const Shape& shape, DType dtype) {
  Tensor tensor = empty(shape, dtype);
  if (tensor.storage_->allocator->has_only_shapes()) return tensor;
  if (Gpu* const gpu = Rank::current().gpu()) {
    gpu->upload(tensor.data_, tensor.bytes(), source);
    tensor.storage_->last_write = Rank::current().stream().record();
  } else {
    source({tensor.data_, tensor.data_ + tensor.bytes()}, 0);
  }
  return tensor;
}

Place Tensor::place() const { return storage_ ? storage_->allocator->place() : Place::device; }

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int dim = ndim() - 1; dim >= 0; --dim) {
    if (shape_[dim] != 1 && strides_[dim] != expected) return numel() == 0;
    expected *= shape_[dim];
  }
  return true;
}

Tensor Tensor::view(Shape shape) const {
  require(is_contiguous(), "view: a tensor of shape {} and strides {} is not contiguous", shape_, strides_);
  if (const auto* const open = std::ranges::find(shape, -1); open != shape.end() && shape.numel() <= 0) {
    require(shape.numel() != 0, "view: beside a 0, the -1 in {} could be any size", shape);
    shape[static_cast<int>(open - shape.begin())] = numel() / -shape.numel();
  }
  require(checked_bytes(shape, dtype_) == bytes(), "view: shape {} does not hold the elements of {}", shape,
          shape_);
  Tensor result = *this;
  result.shape_ = shape;
  result.strides_ = contiguous_strides(shape);
  return result;
}

Tensor Tensor::slice(int dim, Range range) const {
  require(0 <= range.begin && range.begin <= range.end && range.end <= size(dim),
          "slice: {} to {} is outside dimension {} of {}", range.begin, range.end, dim, shape_);
  Tensor result = *this;
  result.shape_[dim] = range.size();
  if (result.numel() > 0) result.data_ += range.begin * strides_[dim] * size_of(dtype_);
  return result;
}

Tensor Tensor::transpose(int a, int b) const {
  Tensor result = *this;
  std::swap(result.shape_[a], result.shape_[b]);
  std::swap(result.strides_[a], result.strides_[b]);
  return result;
}

Tensor Tensor::expand(const Shape& shape) const {
  require(broadcast(shape_, shape) == shape, "expand: {} does not expand to {}", shape_, shape);
  Tensor result = *this;
  result.shape_ = shape;
  result.strides_ = {};
  for (int dim = -shape.ndim(); dim < 0; ++dim) {
    result.strides_.push_back(dim >= -ndim() && shape_[dim] == shape[dim] ? strides_[dim] : 0);
  }
  return result;
}

HostBytes Tensor::host_bytes() const {
  require(storage_ && is_contiguous(), "only a contiguous tensor can be read on the host");
  const auto size = static_cast<size_t>(bytes());
  Gpu* const gpu = storage_->allocator->gpu();
  if (storage_->allocator->has_only_shapes()) {
    const auto zeros = std::make_shared<std::vector<std::byte>>(size);
    return {{*zeros}, zeros};
  }
  if (gpu == nullptr || place() == Place::host) {
    storage_->last_write.wait();
    return {{data_, size}, storage_};
  }
  gpu->queue(Gpu::Lane::compute).follow(storage_->last_write);
  const auto copy = std::make_shared<std::vector<std::byte>>(size);
  gpu->download(*copy, data_);
  return {{*copy}, copy};
}

std::function<std::vector<std::byte>()> Tensor::start_download() const {
  Gpu* const gpu = storage_ ? storage_->allocator->gpu() : nullptr;
  if (gpu == nullptr || place() == Place::host || !is_contiguous()) {
    const HostBytes elements = host_bytes();
    return [copy = std::vector(elements.begin(), elements.end())] { return copy; };
  }
  gpu->queue(Gpu::Lane::compute).follow(storage_->last_write);
  return gpu->start_download(data_, bytes());
}

void Tensor::require_dtype(DType dtype) const {
  require(dtype == dtype_, "a tensor of {} cannot be read as {}", dtype_, dtype);
}

}  // namespace sherd
