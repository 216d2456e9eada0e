#include "runtime/shape.h"

#include <functional>
#include <numeric>

#include "runtime/error.h"

namespace sherd {

Shape::Shape(std::initializer_list<int64_t> sizes) {
  for (const int64_t size : sizes) push_back(size);
}

int64_t Shape::product(int first, int last) const {
  return std::accumulate(begin() + first, begin() + last, int64_t{1}, std::multiplies());
}

int Shape::index(int dim) const {
  require(dim >= -ndim_ && dim < ndim_, "shape {} has no dimension {}", *this, dim);
  return dim < 0 ? dim + ndim_ : dim;
}

void Shape::push_back(int64_t size) {
  require(ndim_ < kMaxDims, "a tensor has at most {} dimensions", kMaxDims);
  sizes_[ndim_++] = size;
}

Shape Shape::with(int dim, int64_t size) const {
  Shape result = *this;
  result[dim] = size;
  return result;
}

Shape Shape::without(int dim) const {
  const int dropped = index(dim);
  Shape result;
  for (int kept = 0; kept < ndim_; ++kept) {
    if (kept != dropped) result.push_back(sizes_[kept]);
  }
  return result;
}

std::string format_as(const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "[" + sizes + "]";
}

bool is_within(const Shape& shape, int64_t most) {
  for (const int64_t size : shape) {
    if (size < 0 || size > most) return false;
    if (size > 0) most /= size;
  }
  return true;
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.ndim() < b.ndim()) return broadcast(b, a);
  Shape result = a;
  for (int dim = -b.ndim(); dim < 0; ++dim) {
    require(a[dim] == b[dim] || a[dim] == 1 || b[dim] == 1, "shapes {} and {} do not broadcast", a, b);
    if (a[dim] == 1) result[dim] = b[dim];
  }
  return result;
}

}  // namespace sherd
