#include "kernels/algebra.h"

#include "kernels/random.h"

namespace sherd::kernels {
namespace {

DType result_dtype(const Tensor& left, const Tensor& right) {
  if (left.dtype() == right.dtype()) return left.dtype();
  if (left.ndim() > 0 && right.ndim() == 0) return left.dtype();
  if (left.ndim() == 0 && right.ndim() > 0) return right.dtype();
  return fp32;
}

}  // namespace

Tensor full(const Shape& shape, double value, DType dtype, Place place) {
  const Tensor output = Tensor::empty(shape, dtype, place);
  enqueue(Fill{output, value});
  return output;
}

Tensor random_normal(const Shape& shape) {
  const Tensor output = Tensor::empty(shape, fp32);
  enqueue(RandomFill{output, Distribution::normal, Rank::current().keys().next()});
  return output;
}

Tensor copy(const Tensor& tensor, DType dtype, Place place) {
  const Tensor output = Tensor::empty(tensor.shape(), dtype, place);
  enqueue(Copy{tensor, output});
  return output;
}

Tensor dense(const Tensor& tensor, DType dtype) {
  const bool fits = tensor.is_contiguous() && tensor.dtype() == dtype && tensor.place() == Place::device;
  return !tensor || fits ? tensor : copy(tensor, dtype);
}

std::vector<float> to_floats(const Tensor& tensor) { return dense(tensor, fp32).to_vector<float>(); }

Tensor binary(BinaryOp op, const Tensor& left, const Tensor& right) {
  const Shape shape = broadcast(left.shape(), right.shape());
  const Tensor output = Tensor::empty(shape, result_dtype(left, right));
  enqueue(Binary{op, left.expand(shape), right.expand(shape), output});
  return output;
}

void deposit(const Tensor& tensor, const Destination& destination) {
  if (destination.accumulate) {
    enqueue(Binary{BinaryOp::add, destination.tensor, tensor, destination.tensor});
  } else {
    enqueue(Copy{tensor, destination.tensor});
  }
}

Tensor stack_ranks(std::string_view label, const Tensor& tensor) {
  Rank& rank = Rank::current();
  Shape shape{rank.world_size()};
  for (const int64_t size : tensor.shape()) shape.push_back(size);
  const Tensor all = Tensor::empty(shape, tensor.dtype());
  deposit(tensor, {all.slice(0, {rank.index(), rank.index() + 1}).view(tensor.shape())});
  rank.communicator().all_gather(label, all);
  return all;
}

Tensor reduce(ReduceOp op, const Tensor& tensor, int dim) {
  const Shape& shape = tensor.shape();
  const int index = shape.index(dim);
  const Shape around{shape.product(0, index), shape[index], shape.product(index + 1, shape.ndim())};
  const Tensor output = Tensor::empty(shape.with(dim, 1), fp32);
  enqueue(Reduce{op, dense(tensor).view(around), {output}});
  return output;
}

Tensor sum_to(Tensor tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  for (int dim = -tensor.ndim(); dim < 0; ++dim) {
    const int64_t wanted = dim >= -shape.ndim() ? shape[dim] : 1;
    if (tensor.size(dim) != wanted) tensor = reduce(ReduceOp::sum, tensor, dim);
  }
  return dense(tensor).view(shape);
}

}  // namespace sherd::kernels
