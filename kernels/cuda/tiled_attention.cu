#include "kernels/cuda/tiled_attention.h"

#include <cfloat>

#include "kernels/cuda/key.h"
#include "kernels/cuda/tiles.cuh"

namespace sherd::kernels::cuda {
namespace {

/// A block's share: a tile of the positions of one head, and a strip of its columns.
struct Task {
  int64_t batch, head, row, column;
};

struct Problem {
  Problem(const AttentionSpec& attention, const Tensor& qkv, Key dropout_key)
      : spec(attention),
        key(dropout_key),
        length(qkv.size(1)),
        width(qkv.size(2)),
        tiles(ceil_div(length, kTile)),
        strips(ceil_div(spec.head_size, kStripWidth)) {}

  SHERD_FORMULA Task own_task(int64_t heads) const {
    const int64_t line = block_index() / tiles, matrix = line / strips;
    return {matrix / heads, matrix % heads, block_index() % tiles * kTile, line % strips * kStripWidth};
  }

  SHERD_FORMULA Matrix queries(Elements qkv, int64_t batch, int64_t head) const {
    return {qkv, batch * length * width + head * spec.head_size, width, length, spec.head_size};
  }
  SHERD_FORMULA Matrix keys(Elements qkv, int64_t batch, int64_t kv_head) const {
    return queries(qkv, batch, spec.heads + kv_head);
  }
  SHERD_FORMULA Matrix values(Elements qkv, int64_t batch, int64_t kv_head) const {
    return keys(qkv, batch, spec.kv_heads + kv_head);
  }
  SHERD_FORMULA Matrix outputs(Elements output, int64_t batch, int64_t head) const {
    const int64_t stride = spec.heads * spec.head_size;
    return {output, batch * length * stride + head * spec.head_size, stride, length, spec.head_size};
  }
  /// Where a head's numbers for each position begin.
  SHERD_FORMULA int64_t statistics(int64_t batch, int64_t head) const {
    return (batch * spec.heads + head) * length;
  }
  SHERD_FORMULA int64_t group() const { return spec.heads / spec.kv_heads; }

  /// Rounded by itself, and never fused into a subtraction, so that the highest score less its peak is zero.
  SHERD_FORMULA float scaled(float dot) const { return __fmul_rn(dot, spec.scale); }
  SHERD_FORMULA bool attends(int64_t query, int64_t to) const {
    return query < length && to < length && (!spec.causal || to <= query);
  }
  /// For eight queries, or if `along_keys` for eight keys.
  SHERD_FORMULA Real dropout(int64_t batch, int64_t head, int64_t query, int64_t to, bool along_keys) const {
    if (spec.dropout.rate == 0) return 1.0F;
    const int64_t index = ((batch * length + query) * spec.heads + head) * length + to;
    return dropout_factor(uniform_from(key.first(), index, along_keys ? 1 : spec.heads * length),
                          spec.dropout.rate);
  }

  AttentionSpec spec;
  Key key;
  int64_t length, width, tiles, strips;
};

__global__ void __launch_bounds__(kTileThreads)
    attend(const __grid_constant__ Problem problem, Elements qkv, Elements output, float* log_sum_exp) {
  __shared__ Tiles tiles;
  const Task task = problem.own_task(problem.spec.heads);
  const int64_t kv_head = task.head / problem.group(), query = task.row + own_first_row();
  Strip sums;
  Real peak = -FLT_MAX, total = 0.0F;
  for (int64_t first = 0; first < (problem.spec.causal ? task.row + 1 : problem.length); first += kTile) {
    const int64_t to = first + own_column();
    const Real dots = tiles.dot_rows(problem.queries(qkv, task.batch, task.head), task.row,
                                     problem.keys(qkv, task.batch, kv_head), first);
    const Real scores = Real::of(
        [&](int i) { return problem.attends(query + i, to) ? problem.scaled(dots[i]) : -kInfinity; });
    const Real next_peak = max(peak, over_columns<ReduceOp::max>(scores));
    const Real fade = exp(peak - next_peak), weights = exp(scores - next_peak);
    peak = next_peak;
    total = total * fade + weights;
#pragma unroll
    for (int tile = 0; tile < kStripTiles; ++tile) sums[tile] = sums[tile] * fade;
    tiles.add_weighted(sums, weights * problem.dropout(task.batch, task.head, query, to, false),
                       problem.values(qkv, task.batch, kv_head), first, task.column);
  }
  total = over_columns<ReduceOp::sum>(total);
  store_strip(problem.outputs(output, task.batch, task.head), task.row, task.column, sums, 1.0F / total);
  if (task.column == 0 && own_column() == 0 && query < problem.length) {
    const Chunk queries = Chunk::of(query / kLanes, problem.length);
    store(log_sum_exp, queries.shifted(problem.statistics(task.batch, task.head)), peak + log(total));
  }
}

struct Gradients {
  Elements qkv, output, d_output, d_qkv;
  const float* log_sum_exp;
  /// The dot product of each output with its gradient.
  float* alignments;
};

struct Align {
  SHERD_FORMULA void operator()(int64_t index) const {
    const int64_t head = index % problem.spec.heads, row = index / problem.spec.heads;
    Real sum = 0.0F;
    for (int64_t part = 0; part < chunks_in(problem.spec.head_size); ++part) {
      const Chunk chunk = Chunk::of(part, problem.spec.head_size).shifted(index * problem.spec.head_size);
      sum += load(of.output, chunk) * load(of.d_output, chunk);
    }
    of.alignments[problem.statistics(row / problem.length, head) + row % problem.length] =
        over_lanes<ReduceOp::sum>(sum);
  }

  Problem problem;
  Gradients of;
};

/// The weights that the values had, and the gradient of the dot products, for a tile whose rows are queries,
/// or if `ByKeys` keys.
template <bool ByKeys>
SHERD_FORMULA Pair recompute(Tiles& tiles, const Problem& problem, const Gradients& of, int64_t batch,
                             int64_t head, int64_t first_query, int64_t first_key) {
  const auto dot = [&](const Matrix& by_query, const Matrix& by_key) {
    return ByKeys ? tiles.dot_rows(by_key, first_key, by_query, first_query)
                  : tiles.dot_rows(by_query, first_query, by_key, first_key);
  };
  const int64_t kv_head = head / problem.group();
  const Real dots = dot(problem.queries(of.qkv, batch, head), problem.keys(of.qkv, batch, kv_head));
  const Real d_weights =
      dot(problem.outputs(of.d_output, batch, head), problem.values(of.qkv, batch, kv_head));

  const int64_t query = first_query + (ByKeys ? own_column() : own_first_row());
  const int64_t to = first_key + (ByKeys ? own_first_row() : own_column());
  const Real kept = problem.dropout(batch, head, query, to, ByKeys);
  Pair result{0.0F, 0.0F};
  for_each_lane([&](int i) {
    if (!problem.attends(ByKeys ? query : query + i, ByKeys ? to + i : to)) return;
    const int64_t at = problem.statistics(batch, head) + (ByKeys ? query : query + i);
    const float chance = expf(problem.scaled(dots[i]) - of.log_sum_exp[at]);
    result.first[i] = chance * kept[i];
    result.second[i] = chance * (d_weights[i] * kept[i] - of.alignments[at]);
  });
  return result;
}

// Queries and keys each get a pass of their own, so that no two blocks add to one gradient.

__global__ void __launch_bounds__(kTileThreads)
    differentiate_queries(const __grid_constant__ Problem problem, const __grid_constant__ Gradients of) {
  __shared__ Tiles tiles;
  const Task task = problem.own_task(problem.spec.heads);
  Strip d_queries;
  for (int64_t first = 0; first < (problem.spec.causal ? task.row + 1 : problem.length); first += kTile) {
    const Real d_dots = recompute<false>(tiles, problem, of, task.batch, task.head, task.row, first).second;
    tiles.add_weighted(d_queries, d_dots, problem.keys(of.qkv, task.batch, task.head / problem.group()),
                       first, task.column);
  }
  store_strip(problem.queries(of.d_qkv, task.batch, task.head), task.row, task.column, d_queries,
              problem.spec.scale);
}

__global__ void __launch_bounds__(kTileThreads)
    differentiate_keys(const __grid_constant__ Problem problem, const __grid_constant__ Gradients of) {
  __shared__ Tiles tiles;
  const Task task = problem.own_task(problem.spec.kv_heads);
  Strip d_keys, d_values;
  for (int64_t head = task.head * problem.group(); head < (task.head + 1) * problem.group(); ++head) {
    for (int64_t first = problem.spec.causal ? task.row : 0; first < problem.length; first += kTile) {
      const Pair tile = recompute<true>(tiles, problem, of, task.batch, head, first, task.row);
      tiles.add_weighted(d_values, tile.first, problem.outputs(of.d_output, task.batch, head), first,
                         task.column);
      tiles.add_weighted(d_keys, tile.second, problem.queries(of.qkv, task.batch, head), first, task.column);
    }
  }
  store_strip(problem.keys(of.d_qkv, task.batch, task.head), task.row, task.column, d_keys,
              problem.spec.scale);
  store_strip(problem.values(of.d_qkv, task.batch, task.head), task.row, task.column, d_values, 1.0F);
}

}  // namespace

void run_in_tiles(GpuQueue& queue, const Attention& kernel) {
  Rank::current().trace().record_path("tiled");
  const Problem problem(kernel.spec, kernel.qkv, make_key(queue, kernel.spec.dropout.key));
  launch(queue, attend, kernel.qkv.size(0) * kernel.spec.heads * problem.strips * problem.tiles, kTileThreads,
         problem, Elements(kernel.qkv), Elements(kernel.output), kernel.log_sum_exp.data<float>());
}

void run_in_tiles(GpuQueue& queue, const AttentionBackward& kernel) {
  Rank::current().trace().record_path("tiled");
  const Problem problem(kernel.spec, kernel.qkv, make_key(queue, kernel.spec.dropout.key));
  const Tensor alignments = Tensor::empty_like(kernel.log_sum_exp);
  const Gradients of{kernel.qkv,
                     kernel.output,
                     kernel.d_output,
                     kernel.d_qkv,
                     kernel.log_sum_exp.data<float>(),
                     alignments.data<float>()};
  const int64_t blocks_for_head = kernel.qkv.size(0) * problem.strips * problem.tiles;
  for_each_index(queue, alignments.numel(), Align{problem, of});
  launch(queue, differentiate_queries, blocks_for_head * kernel.spec.heads, kTileThreads, problem, of);
  launch(queue, differentiate_keys, blocks_for_head * kernel.spec.kv_heads, kTileThreads, problem, of);
}

}  // namespace sherd::kernels::cuda
