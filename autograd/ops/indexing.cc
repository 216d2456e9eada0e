#include "autograd/ops/indexing.h"

#include "autograd/ops/views.h"
#include "autograd/record.h"
#include "kernels/embedding.h"

namespace sherd {

Variable embedding(const Variable& table, const Tensor& ids, int32_t padding_id) {
  require(table.shape().ndim() == 2, "embedding: the table must be a matrix, not {}", table.shape());
  const Tensor indices = as_indices("embedding", ids);
  Shape shape = ids.shape();
  shape.push_back(table.size(1));
  const Tensor output = Tensor::empty(shape, table.dtype());
  kernels::enqueue(kernels::Embedding{kernels::dense(table.tensor()), indices, output});
  return record("embedding", output, {table}, [=](Gradients& g) {
    kernels::enqueue(kernels::EmbeddingBackward{indices, g.of_output(), g.fp32_destination(0), padding_id});
  });
}

Variable index_select(const Variable& x, int dim, const Tensor& indices) {
  require(indices.ndim() == 1, "index_select: the indices must be a vector, not {}", indices.shape());
  const Variable front = transpose(x, 0, dim);
  const Shape& shape = front.shape();
  const Variable rows = embedding(reshape(front, {shape[0], shape.product(1, shape.ndim())}), indices);
  return transpose(reshape(rows, shape.with(0, indices.size(0))), 0, dim);
}

Tensor as_indices(const char* op, const Tensor& indices) {
  require(!is_floating(indices.dtype()), "{}: indices must be integers, not {}", op, indices.dtype());
  return kernels::dense(indices, int32).view({indices.numel()});
}

}  // namespace sherd
