#pragma once

#include "kernels/cuda/rows.cuh"

// Products of 32 x 32 tiles by a block of four warps. A thread holds eight rows of one column, as the lanes
// of a `Real`: its warp picks the rows, and its place in the warp the column. All threads call each function.
namespace sherd::kernels::cuda {

inline constexpr int kTile = kWarp;
inline constexpr int kTileThreads = kTile / kLanes * kWarp;
/// A block sums so many tiles' columns of its result. A wider result takes several blocks.
inline constexpr int kStripTiles = 4;
inline constexpr int kStripWidth = kStripTiles * kTile;

using Strip = std::array<Real, kStripTiles>;

SHERD_FORMULA int own_column() { return thread_index() % kWarp; }
SHERD_FORMULA int own_first_row() { return thread_index() / kWarp * kLanes; }

/// A matrix inside a tensor.
struct Matrix {
  /// This thread's part of the tile that has its corner there. It may be empty.
  SHERD_FORMULA Chunk own_part(int64_t row, int64_t column) const {
    row += own_first_row();
    column += own_column();
    const int64_t count = column < columns ? std::clamp<int64_t>(rows - row, 0, int64_t{kLanes}) : 0;
    return {first + row * stride + column * column_stride, static_cast<int>(count), stride};
  }

  Elements elements;
  int64_t first, stride, rows, columns;
  int64_t column_stride = 1;
};

/// The padding lets neighbouring threads read 16 bytes of different rows without a conflict.
struct alignas(16) Tile {
  std::array<std::array<float, kTile + 4>, kTile> at;
};

struct Tiles {
  /// Adds left × rightᵀ to `sum`. `right` is given transposed if `Transposed`.
  template <bool Transposed>
  SHERD_FORMULA void multiply_add(Real& sum, Real own_left, Real own_right) {
    __syncthreads();  // all have read the last tiles
    for_each_lane([&](int lane) {
      const int row = own_first_row() + lane;
      left.at[row][own_column()] = own_left[lane];
      (Transposed ? right.at[own_column()][row] : right.at[row][own_column()]) = own_right[lane];
    });
    __syncthreads();
#pragma unroll 8
    for (int k = 0; k < kTile; ++k) {
      const float factor = right.at[own_column()][k];
      for_each_lane([&](int lane) { sum[lane] += left.at[own_first_row() + lane][k] * factor; });
    }
  }

  /// The dot products of a tile's worth of rows of `a` with as many of `b`.
  SHERD_FORMULA Real dot_rows(const Matrix& a, int64_t a_row, const Matrix& b, int64_t b_row) {
    Real sum = 0.0F;
    for (int64_t column = 0; column < a.columns; column += kTile) {
      multiply_add<false>(sum, load(a.elements, a.own_part(a_row, column)),
                          load(b.elements, b.own_part(b_row, column)));
    }
    return sum;
  }

  /// Adds `weights` × a tile's worth of rows of `b` to a strip that begins at `column`.
  SHERD_FORMULA void add_weighted(Strip& strip, Real weights, const Matrix& b, int64_t row, int64_t column) {
#pragma unroll
    for (int tile = 0; tile < kStripTiles; ++tile) {
      if (column + tile * kTile >= b.columns) break;
      multiply_add<true>(strip[tile], weights, load(b.elements, b.own_part(row, column + tile * kTile)));
    }
  }

  Tile left, right;
};

SHERD_FORMULA void store_strip(const Matrix& to, int64_t row, int64_t column, const Strip& strip,
                               Real scale) {
#pragma unroll
  for (int tile = 0; tile < kStripTiles; ++tile) {
    store(to.elements, to.own_part(row, column + tile * kTile), strip[tile] * scale);
  }
}

/// The sum, or the greatest, of each row of a tile.
template <ReduceOp Op>
SHERD_FORMULA Real over_columns(Real x) {
  return Real::of([&](int lane) { return over_warp<Op>(x[lane]); });
}

}  // namespace sherd::kernels::cuda
