#pragma once

#include <bit>

#include "kernels/cuda/launch.cuh"
#include "kernels/reduce.h"

// For kernels in which several threads share a row. Every sum has a fixed order.
namespace sherd::kernels::cuda {

inline constexpr int kMaxBlockThreads = 1024, kMostRowThreads = 512;

/// Whole warps, with a thread for each chunk if the row is not too wide.
inline int threads_for_row(int64_t width) {
  return static_cast<int>(std::clamp<int64_t>(round_up(chunks_in(width), kWarp), kWarp, kMostRowThreads));
}

/// Calls `body` on this thread's chunks of a row.
template <class Body>
SHERD_FORMULA void for_own_chunks(int64_t width, const Body& body) {
  for (int64_t index = thread_index(); index < chunks_in(width); index += block_size()) {
    body(Chunk::of(index, width));
  }
}

template <ReduceOp Op>
// NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the template's argument for a cast
inline constexpr float kNeutral = Op == ReduceOp::sum ? 0.0F : -kInfinity;

template <ReduceOp Op>
SHERD_FORMULA float fold(float a, float b) {
  return Op == ReduceOp::sum ? a + b : greater_of(a, b);
}

template <ReduceOp Op>
SHERD_FORMULA Real fold(Real a, Real b) {
  return Op == ReduceOp::sum ? a + b : max(a, b);
}

template <ReduceOp Op>
SHERD_FORMULA float over_lanes(Real x) {
  float result = kNeutral<Op>;
  for_each_lane([&](int lane) { result = fold<Op>(result, x[lane]); });
  return result;
}

/// All threads of the warp call it, and all get the result.
template <ReduceOp Op>
SHERD_FORMULA float over_warp(float x) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    x = fold<Op>(x, __shfl_xor_sync(kWholeWarp, x, distance));
  }
  return x;
}

/// The threads that share a row: a power of two of them within a warp, or all of a block.
struct RowTeam {
  static SHERD_FORMULA RowTeam of_block() { return {thread_index(), block_size()}; }

  /// Reduces each of `values` over the team. All threads of the block call it, and all get their team's
  /// results.
  template <ReduceOp Op, size_t Count>
  SHERD_FORMULA std::array<float, Count> reduce(std::array<float, Count> values) const {
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      if (distance >= size) continue;
      unroll<Count>(
          [&](int i) { values[i] = fold<Op>(values[i], __shfl_xor_sync(kWholeWarp, values[i], distance)); });
    }
    if (size <= kWarp) return values;
    __shared__ std::array<std::array<float, Count>, kMaxBlockThreads / kWarp> by_warp;
    if (rank % kWarp == 0) by_warp[rank / kWarp] = values;
    __syncthreads();  // all have written
    values = by_warp[0];
#pragma unroll 1
    for (int warp = 1; warp < size / kWarp; ++warp)
      unroll<Count>([&](int i) { values[i] = fold<Op>(values[i], by_warp[warp][i]); });
    __syncthreads();  // all have read, before the next call writes
    return values;
  }

  template <ReduceOp Op = ReduceOp::sum>
  SHERD_FORMULA float reduce(float value) const {
    return reduce<Op>(std::array{value})[0];
  }

  int rank, size;
};

/// The sum, or the greatest, of `term(chunk)` over a row.
template <ReduceOp Op = ReduceOp::sum, class Term>
SHERD_FORMULA float over_row(int64_t width, const Term& term) {
  Real partial = kNeutral<Op>;
  for_own_chunks(width,
                 [&](Chunk chunk) { partial = fold<Op>(partial, chunk.pad(term(chunk), kNeutral<Op>)); });
  return RowTeam::of_block().reduce<Op>(over_lanes<Op>(partial));
}

/// Unless told that one block is enough, the compiler spills registers to fit a second.
template <class Body>
__global__ void __launch_bounds__(kMostRowThreads, 1) each_row(const __grid_constant__ Body body) {
  body(block_index());
}

/// Calls `body(row)` on all threads of a block for each row.
template <class Body>
void for_each_row(GpuQueue& queue, int64_t rows, int64_t width, const Body& body) {
  launch(queue, each_row<Body>, rows, threads_for_row(width), body);
}

/// The size of a `RowTeam` with at least `thread_count` threads, up to `kMostRowThreads`.
inline int get_team_size(int64_t thread_count) {
  return thread_count <= kWarp ? static_cast<int>(std::bit_ceil<uint64_t>(thread_count))
                               : threads_for_row(thread_count * kLanes);
}

template <class Body>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    each_row_team(int team_size, const __grid_constant__ Body body) {
  const uint32_t team = threadIdx.x / team_size;
  body(block_index() * (blockDim.x / team_size) + team,
       RowTeam{static_cast<int>(threadIdx.x - team * team_size), team_size});
}

/// Calls `body(row, team)` on all threads of a team for each row. The last block may also call it for rows
/// past `row_count`, where it must touch no memory but still take part in `RowTeam::reduce`.
template <class Body>
void for_each_row_team(GpuQueue& queue, int64_t row_count, int team_size, const Body& body) {
  const int threads = team_size <= kWarp ? 4 * kWarp : team_size;
  launch(queue, each_row_team<Body>, ceil_div(row_count, threads / team_size), threads, team_size, body);
}

}  // namespace sherd::kernels::cuda
