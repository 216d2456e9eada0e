#pragma once

#include "kernels/cuda/rows.cuh"

// Reductions down the columns of matrices, in a fixed order and with no atomics.
namespace sherd::kernels::cuda {

/// Each block takes a band of columns, and one part of the rows of one matrix. Its threads stand in lines
/// across the band, and each line takes every so-manyth row.
struct ColumnGrid {
  int64_t rows, columns;
  int line_threads;
  int64_t bands, parts;
};

/// Folds the lines of a block into its first.
template <ReduceOp Op>
SHERD_FORMULA Real over_lines(Real x, int line_threads) {
  __shared__ std::array<std::array<float, kThreads>, kLanes> shared;
  for (int half = kThreads / 2; half >= line_threads; half /= 2) {
    // The upper half of those still at work hands over, each time to a place that nobody is still reading.
    if (thread_index() >= half && thread_index() < 2 * half) {
      for_each_lane([&](int lane) { shared[lane][thread_index()] = x[lane]; });
    }
    __syncthreads();
    if (thread_index() < half) {
      x = fold<Op>(x, Real::of([&](int lane) { return shared[lane][thread_index() + half]; }));
    }
  }
  __syncthreads();  // before the next call writes
  return x;
}

/// Unless told that three blocks are enough, the compiler spills registers to fit more.
template <ReduceOp Op, int Results, class Term>
__global__ void __launch_bounds__(kThreads, 3)
    each_column_band(ColumnGrid grid, const __grid_constant__ Term term, Elements output, bool accumulate) {
  const int64_t band = block_index() % grid.bands, task = block_index() / grid.bands;
  const int64_t first_row = task / grid.parts * grid.rows, lines = kThreads / grid.line_threads;
  const int64_t index = band * grid.line_threads + thread_index() % grid.line_threads;
  const bool has_columns = index < chunks_in(grid.columns);
  const Chunk columns = Chunk::of(has_columns ? index : 0, grid.columns);

  Pair total{kNeutral<Op>, kNeutral<Op>};
  const int64_t line = task % grid.parts * lines + thread_index() / grid.line_threads;
  const auto add = [&](const Pair& next) {
    total = {fold<Op>(total.first, next.first), fold<Op>(total.second, next.second)};
  };
  const int64_t step = grid.parts * lines;
  const auto locate = [&](int64_t row) { return columns.shifted((first_row + row) * grid.columns); };
  int64_t row = has_columns ? line : grid.rows;
  if constexpr (requires { Term::kRowsInFlight; }) {
    constexpr int kCount = Term::kRowsInFlight;
#pragma unroll 1
    for (; row < grid.rows; row += kCount * step) {
      std::array<decltype(term.fetch(columns)), kCount> fetched;
      // Past the end it loads the last row and discards it, which keeps the loads free of branches.
      unroll<kCount>(
          [&](int i) { fetched[i] = term.fetch(locate(std::min(row + i * step, grid.rows - 1))); });
      unroll<kCount>([&](int i) {
        if (row + i * step < grid.rows) add(term.finish(locate(row + i * step), fetched[i]));
      });
    }
  } else {
    for (; row < grid.rows; row += step) add(term(columns, locate(row)));
  }
#pragma unroll
  for (int result = 0; result < Results; ++result) {
    const Real all = over_lines<Op>(result == 0 ? total.first : total.second, grid.line_threads);
    if (has_columns && thread_index() < grid.line_threads) {
      store(output, columns.shifted((task * Results + result) * grid.columns), all, accumulate);
    }
  }
}

inline constexpr size_t kMaxPartialOutputs = 3;

/// The second pass of a reduction, in one launch. Reduces the fp32 `partials` [matrices, outputs, parts,
/// columns] over their parts, into those of the `outputs` [matrices, columns] that are defined.
void reduce_partials(GpuQueue& queue, ReduceOp op, const Tensor& partials,
                     const std::array<Destination, kMaxPartialOutputs>& outputs);

/// Reduces `term(chunk of columns, chunk of the matrices)` over the rows of [matrices, rows, columns], into
/// [matrices, Results, columns]. The term is a `Pair`, of which so many results count. To have
/// `kRowsInFlight` loaded together, a term is instead split into `fetch(element)` and `finish(element,
/// fetched)`.
template <ReduceOp Op, int Results, class Term>
void reduce_columns(GpuQueue& queue, const Shape& shape, const Term& term, const Destination& output) {
  constexpr int64_t kRowsWorthALine = 8;
  const int64_t matrices = shape[0], rows = shape[1], columns = shape[2];
  if (matrices * columns == 0) return;
  const auto line_threads =
      static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(chunks_in(columns), kWarp)));
  const int64_t bands = ceil_div(chunks_in(columns), line_threads);
  const auto kernel = each_column_band<Op, Results, Term>;
  const int64_t parts =
      std::max<int64_t>(1, std::min(count_resident_blocks(queue, kernel, kThreads) / (matrices * bands),
                                    rows / (kThreads / line_threads * kRowsWorthALine)));

  const Destination first =
      parts == 1 ? output : Destination{Tensor::empty({matrices, parts, Results * columns}, fp32)};
  launch(queue, kernel, matrices * parts * bands, kThreads,
         ColumnGrid{rows, columns, line_threads, bands, parts}, term, Elements(first.tensor),
         first.accumulate);
  if (parts > 1)
    reduce_partials(queue, Op, first.tensor.view({matrices, 1, parts, Results * columns}), {output});
}

}  // namespace sherd::kernels::cuda
