#include "kernels/attention.h"
#include "kernels/cuda/columns.cuh"

namespace sherd::kernels {
namespace cuda {
namespace {

/// A team of threads takes a head, and each thread the same chunk of both its halves.
template <class E>
struct HeadLayout {
  /// Where one thread's chunks are. All are empty past the last head, and past the end of a half.
  struct Location {
    bool is_active;
    Chunk head, saved, angles, weight;
  };

  SHERD_FORMULA Location locate(int64_t index, int chunk_index) const {
    const int64_t row = index / head_count;
    const Chunk chunk = get_chunk<E>(chunk_index, half);
    return {index < count && chunk_index * kLanes < half,
            chunk.shifted(row * row_stride + (index - row * head_count) * 2 * half),
            chunk.shifted(index * 2 * half), chunk.shifted(row % length * 2 * half), chunk};
  }

  template <class Source>
  SHERD_FORMULA Pair load_halves(Source from, Chunk chunk) const {
    return {load(from, chunk), load(from, chunk.shifted(half))};
  }
  template <class Target>
  SHERD_FORMULA void store_halves(Target to, Chunk chunk, const Pair& x) const {
    store(to, chunk, x.first);
    store(to, chunk.shifted(half), x.second);
  }
  SHERD_FORMULA float compute_mean(float sum) const { return sum / static_cast<float>(2 * half); }

  E heads, saved_heads, weight;
  Fp32Elements<E> table;
  int64_t count, head_count, row_stride, length;
  int half;
  float epsilon;
};

SHERD_FORMULA float dot(const Pair& a, const Pair& b) {
  return over_lanes<ReduceOp::sum>(a.first * b.first + a.second * b.second);
}
SHERD_FORMULA Pair operator*(const Pair& a, const Pair& b) {
  return {a.first * b.first, a.second * b.second};
}

template <class E>
struct NormalizeAndRotate {
  SHERD_FORMULA void operator()(int64_t index, RowTeam team) const {
    const auto location = layout.locate(index, team.rank);
    const Pair x = location.is_active ? layout.load_halves(layout.heads, location.head) : Pair();
    const float scale = 1 / sqrtf(layout.compute_mean(team.reduce(dot(x, x))) + layout.epsilon);
    if (!location.is_active) return;
    const Pair angles = layout.load_halves(layout.table, location.angles),
               weight = layout.load_halves(layout.weight, location.weight);
    if (layout.saved_heads) layout.store_halves(layout.saved_heads, location.saved, x);
    layout.store_halves(layout.heads, location.head,
                        rotate(x * Pair{scale, scale} * weight, angles.first, angles.second));
  }

  HeadLayout<E> layout;
};

/// A grid-stride loop over the heads. Each block writes its partial sum to its own row of `d_weights`.
template <class E>
__global__ void __launch_bounds__(kThreads)
    differentiate_heads(const __grid_constant__ HeadLayout<E> layout, int team_size, Elements d_weights) {
  const RowTeam team{thread_index() % team_size, team_size};
  const int teams_per_block = kThreads / team_size;
  Pair d_weight;
#pragma unroll 1
  for (int64_t first = block_index() * teams_per_block; first < layout.count;
       first += int64_t{teams_per_block} * gridDim.x) {
    const auto location = layout.locate(first + thread_index() / team_size, team.rank);
    Pair x, upstream, weight;
    if (location.is_active) {
      x = layout.load_halves(layout.saved_heads, location.saved);
      const Pair d_output = layout.load_halves(layout.heads, location.head),
                 angles = layout.load_halves(layout.table, location.angles);
      weight = layout.load_halves(layout.weight, location.weight);
      upstream = rotate(d_output, angles.first, -angles.second);
    }
    const Pair d_normalized = upstream * weight;
    const auto [squares, products] = team.reduce<ReduceOp::sum>(std::array{dot(x, x), dot(d_normalized, x)});
    if (!location.is_active) continue;
    const float scale = 1 / sqrtf(layout.compute_mean(squares) + layout.epsilon);
    const float product_mean = layout.compute_mean(products * scale);
    const Pair normalized = x * Pair{scale, scale};
    d_weight.first += upstream.first * normalized.first;
    d_weight.second += upstream.second * normalized.second;
    layout.store_halves(layout.heads, location.head,
                        {differentiate_norm(d_normalized.first, normalized.first, 0, product_mean, scale),
                         differentiate_norm(d_normalized.second, normalized.second, 0, product_mean, scale)});
  }
  d_weight = {over_lines<ReduceOp::sum>(d_weight.first, team_size),
              over_lines<ReduceOp::sum>(d_weight.second, team_size)};
  if (thread_index() < chunks_in(layout.half))
    layout.store_halves(d_weights + block_index() * 2 * layout.half,
                        get_chunk<E>(thread_index(), layout.half), d_weight);
}

/// Calls `launch_kernel(layout, team size)`.
template <class Launch>
void dispatch_heads(const Tensor& heads, const Tensor& saved_heads, const Tensor& weight, const Tensor& table,
                    float epsilon, const Launch& launch_kernel) {
  static_assert(NormRope::kMaxHeadSize <= 2 * kWarp * kLanes);
  const int half = static_cast<int>(heads.size(2) / 2);
  const bool can_specialize = find_specialized_dtype({table.slice(1, {half, 2 * half})}).has_value();
  dispatch_path(
      can_specialize ? find_specialized_dtype({heads, saved_heads, weight}) : std::nullopt, [&]<class E>(E) {
        launch_kernel(HeadLayout<E>{heads, saved_heads, weight, table, heads.size(0) * heads.size(1),
                                    heads.size(1), heads.strides()[0], table.size(0), half, epsilon},
                      get_team_size(chunks_in(half)));
      });
}

}  // namespace
}  // namespace cuda

void NormRope::run_on_cuda(GpuQueue& queue) const {
  cuda::dispatch_heads(heads, saved_heads, weight, table, epsilon,
                       [&]<class E>(const cuda::HeadLayout<E>& layout, int team_size) {
                         cuda::for_each_row_team(queue, layout.count, team_size,
                                                 cuda::NormalizeAndRotate<E>{layout});
                       });
}

void NormRopeBackward::run_on_cuda(GpuQueue& queue) const {
  cuda::dispatch_heads(d_heads, saved_heads, weight, table, epsilon,
                       [&]<class E>(const cuda::HeadLayout<E>& layout, int team_size) {
                         const int64_t block_count = std::min(
                             cuda::count_resident_blocks(queue, cuda::differentiate_heads<E>, cuda::kThreads),
                             ceil_div(layout.count * team_size, cuda::kThreads));
                         const Tensor d_weights = Tensor::empty({1, 1, block_count, d_heads.size(2)}, fp32);
                         cuda::launch(queue, cuda::differentiate_heads<E>, block_count, cuda::kThreads,
                                      layout, team_size, cuda::Elements(d_weights));
                         cuda::reduce_partials(queue, ReduceOp::sum, d_weights, {d_weight});
                       });
}

}  // namespace sherd::kernels
