#include "kernels/cuda/tiled_matmul.h"

#include "kernels/cuda/tiles.cuh"

namespace sherd::kernels::cuda {
namespace {

struct MatrixBatch {
  explicit MatrixBatch(const Tensor& tensor)
      : first{tensor, 0, tensor.strides()[-2], tensor.size(-2), tensor.size(-1), tensor.strides()[-1]},
        stride(tensor.ndim() == 3 ? tensor.strides()[0] : 0) {}

  SHERD_FORMULA Matrix get_matrix(int64_t index) const {
    Matrix matrix = first;
    matrix.first = index * stride;
    return matrix;
  }

  Matrix first;
  int64_t stride;
};

/// A block takes a tile of one output matrix.
__global__ void __launch_bounds__(kTileThreads)
    multiply_tiles(const __grid_constant__ MatrixBatch left,
                   const __grid_constant__ MatrixBatch transposed_right,
                   const __grid_constant__ MatrixBatch output) {
  __shared__ Tiles tiles;
  const int64_t row_tiles = ceil_div(output.first.rows, kTile),
                column_tiles = ceil_div(output.first.columns, kTile);
  const int64_t line = block_index() / column_tiles, index = line / row_tiles;
  const int64_t row = line % row_tiles * kTile, column = block_index() % column_tiles * kTile;
  const Real sum = tiles.dot_rows(left.get_matrix(index), row, transposed_right.get_matrix(index), column);
  store(output.first.elements, output.get_matrix(index).own_part(row, column), sum, true);
}

}  // namespace

void accumulate_product_in_tiles(GpuQueue& queue, const Tensor& left, const Tensor& right,
                                 const Tensor& output) {
  Rank::current().trace().record_path("tiled");
  const int64_t matrix_count = output.ndim() == 3 ? output.size(0) : 1;
  launch(queue, multiply_tiles,
         matrix_count * ceil_div(output.size(-2), kTile) * ceil_div(output.size(-1), kTile), kTileThreads,
         MatrixBatch(left), MatrixBatch(right.transpose()), MatrixBatch(output));
}

}  // namespace sherd::kernels::cuda
