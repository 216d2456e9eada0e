// A tile of scores has a key to a row, so each lane of a vector follows one query, and a softmax needs no sum
// across lanes.

#include "kernels/cpu/attention_tiling.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

using Task = AttentionTiling::Task;
using Heads = AttentionTiling::Heads;
constexpr int64_t kBlockQueries = AttentionTiling::kBlockQueries, kTileKeys = AttentionTiling::kTileKeys;

template <class T>
using ByQuery = std::array<T, kBlockQueries>;

constexpr int64_t padded(int64_t size) { return round_up(size, kDotSide); }

/// A matrix with a head to a row, padded for `dots`.
Matrix panel_in(Elements room, int64_t rows, int64_t head_size) {
  return {room, padded(rows), padded(head_size), padded(head_size)};
}

/// Calls `visit(row, head)`. Heads lie too far apart for the CPU to fetch them ahead by itself.
template <class Visit>
HWY_INLINE void for_each_head(const Heads heads, Range some, const Visit& visit) {
  constexpr int64_t kAhead = 16, kCacheLine = 64;
  for (int64_t index = some.begin; index < some.end; ++index) {
    const Elements head = heads[index];
    if (index / heads.per_position + kAhead < heads.positions) {
      for (int64_t at = 0; at < heads.size * size_of(head.dtype); at += kCacheLine)
        __builtin_prefetch((head + kAhead * heads.stride).data + at);
    }
    visit(index - some.begin, head);
  }
}

HWY_FLATTEN Matrix pack(const Heads from, Range some, Elements room) {
  const Matrix panel = panel_in(room, some.size(), from.size);
  const int64_t full_rows = panel.columns == from.size ? some.size() : 0;
  set_zero(panel.row(full_rows), (panel.rows - full_rows) * panel.columns);
  for_each_head(from, some,
                [=](int64_t row, Elements head) HWY_ATTR { copy_row(head, panel.row(row), from.size); });
  return panel;
}

HWY_FLATTEN void unpack(const Matrix panel, const Heads to, Range some) {
  for_each_head(to, some,
                [=](int64_t row, Elements head) HWY_ATTR { copy_row(panel.row(row), head, to.size); });
}

/// Some queries of a task, and what each of them sees.
class Block {
 public:
  Block(const AttentionTiling& tiling, Task task, Range queries)
      : width(padded(queries.size())),
        dropout(tiling.spec.dropout),
        seen_by_all_(tiling.keys_seen_by(queries.begin)),
        seen_by_any_(tiling.keys_seen_by(queries.end - 1)) {
    for (int64_t lane = 0; lane < width; ++lane) {
      seen_[lane] = static_cast<uint32_t>(tiling.keys_seen_by(queries.begin + lane));
      const int64_t index = dropout.rate > 0 ? tiling.dropout_index(task, queries.begin + lane) : 0;
      index_low_[lane] = static_cast<uint32_t>(index);
      index_high_[lane] = static_cast<uint32_t>(index >> 32);
    }
  }

  /// Skips the keys that no query sees.
  template <class Visit>
  void for_each_tile(const Visit& visit) const {
    const int64_t end = padded(seen_by_any_);
    for (int64_t first = 0; first < end; first += kTileKeys)
      visit(Range{first, std::min(end, first + kTileKeys)});
  }

  Matrix tile_in(Elements room, Range tile) const { return {room, tile.size(), width, kBlockQueries}; }

  /// Scores a tile, with -infinity where a query does not see a key.
  HWY_FLATTEN void score(const Lines& keys, const Lines& queries, Range tile, float* scores) const {
    dots(keys.some(tile), queries, tile_in(scores, tile));
    for (int64_t key = std::max(tile.begin, seen_by_all_); key < tile.end; ++key) {
      for (int64_t lane = 0; lane < width; lane += kLanes) {
        const int64_t at = (key - tile.begin) * kBlockQueries + lane;
        const auto is_seen = hn::Lt(Bits(static_cast<uint32_t>(key)).lanes, hn::LoadU(kBits, &seen_[lane]));
        store_vector(scores, at,
                     hn::IfThenElse(hn::RebindMask(kFloats, is_seen), load_vector(scores, at).lanes,
                                    Real(-kInfinity).lanes));
      }
    }
  }

  /// What dropout multiplies a key's probabilities by, for the queries from `lane` on.
  HWY_INLINE Real kept(int64_t lane, int64_t key) const {
    return dropout_factor(uniform_at(dropout.key, hn::LoadU(kBits, &index_low_[lane]),
                                     hn::LoadU(kBits, &index_high_[lane]), static_cast<uint32_t>(key)),
                          dropout.rate);
  }

  int64_t width;
  DropoutMask dropout;

 private:
  int64_t seen_by_all_, seen_by_any_;
  ByQuery<uint32_t> seen_{}, index_low_{}, index_high_{};
};

/// Working memory, by what it holds.
struct Rooms {
  Rooms(const AttentionTiling& tiling, const Tensor& qkv)
      : dtype(dot_dtype(qkv.dtype())), head(padded(tiling.spec.head_size)), length(padded(tiling.length)) {}

  Scratch for_keys() const { return Scratch(length * head, dtype); }
  Scratch for_queries() const { return Scratch(kBlockQueries * head, dtype); }
  Scratch for_sums() const { return Scratch(kBlockQueries * head); }
  Scratch for_tile() const { return Scratch(kTileKeys * kBlockQueries, dtype); }
  static Scratch for_scores() { return Scratch(kTileKeys * kBlockQueries); }

  DType dtype;
  int64_t head, length;
};

/// One thread's forward: a running softmax over the tiles of each block.
class Forward {
 public:
  Forward(const Attention& kernel, const AttentionTiling& tiling) : kernel_(kernel), tiling_(tiling) {}

  void run(Task task) {
    const Range all{0, tiling_.length};
    const Lines keys = rows_of(pack(tiling_.keys(kernel_.qkv, task), all, keys_));
    const Lines values = columns_of(pack(tiling_.values(kernel_.qkv, task), all, values_), value_columns_);
    tiling_.for_each_block(task, [&](Range some) HWY_ATTR {
      const Block block(tiling_, task, some);
      const Lines queries =
          side_by_side(rows_of(pack(tiling_.queries(kernel_.qkv, task), some, queries_)), query_rows_);
      const Matrix outputs = panel_in(outputs_, some.size(), tiling_.spec.head_size);
      peaks_.fill(-kInfinity);
      sums_.fill(0);
      block.for_each_tile([&](Range tile) HWY_ATTR {
        block.score(keys, queries, tile, scores_.floats());
        with_known_dtype(weights_.dtype,
                         [&](const auto& known) HWY_ATTR { exponentiate(block, tile, known(weights_)); });
        if (tile.begin > 0) scale_rows(outputs, fades_);
        dots(columns_of(block.tile_in(weights_, tile), weight_columns_), values.cut(tile), outputs,
             tile.begin > 0);
      });
      finish(task, some, outputs);
    });
  }

 private:
  /// Turns the scores into weights, relative to each query's highest score so far. `fades_` is what brings
  /// the earlier tiles' to that.
  HWY_INLINE HWY_FLATTEN void exponentiate(const Block& block, Range tile, Elements weights) {
    float* const scores = scores_.floats();
    const Real scale = tiling_.scale;
    const bool drops = block.dropout.rate > 0;
    for (int64_t lane = 0; lane < block.width; lane += kLanes) {
      const Real before = load_vector(peaks_.data(), lane);
      const Real peak = max(before, highest(scores + lane, tile.size())),
                 fade = bounded_exp2((before - peak) * scale);
      Real sum = load_vector(sums_.data(), lane) * fade;
      for (int64_t key = tile.begin, at = lane; key < tile.end; ++key, at += kBlockQueries) {
        const Real weight = bounded_exp2((load_vector(scores, at) - peak) * scale);
        sum += weight;
        store_vector(weights, at, HWY_UNLIKELY(drops) ? weight * block.kept(lane, key) : weight);
      }
      store_vector(peaks_.data(), lane, peak);
      store_vector(fades_.data(), lane, fade);
      store_vector(sums_.data(), lane, sum);
    }
  }

  /// It may pass over a NaN, which the exponential then keeps.
  static HWY_INLINE Real highest(float* scores, int64_t keys) {
    const auto of = [=](int64_t key) HWY_ATTR { return load_vector(scores, key * kBlockQueries).lanes; };
    Real peak = -kInfinity;
    for (int64_t key = 0; key < keys; key += 4)
      peak = hn::Max(peak.lanes, hn::Max(hn::Max(of(key), of(key + 1)), hn::Max(of(key + 2), of(key + 3))));
    return peak;
  }

  HWY_FLATTEN void finish(Task task, Range some, const Matrix& outputs) {
    float* const log_sum_exps = tiling_.log_sum_exps(kernel_.log_sum_exp, task) + some.begin;
    for_each_chunk(some.size(), [&](Chunk chunk) HWY_ATTR {
      const Real sum = load_vector(sums_.data(), chunk.at);
      store(log_sum_exps, chunk, load_vector(peaks_.data(), chunk.at) + log(sum) / tiling_.spec.scale);
      store_vector(sums_.data(), chunk.at, 1.0F / sum);
    });
    scale_rows(outputs, sums_);
    unpack(outputs, tiling_.queries(kernel_.output, task), some);
  }

  static HWY_FLATTEN void scale_rows(const Matrix sums, const ByQuery<float>& factors) {
    for (int64_t row = 0; row < sums.rows; ++row) {
      float* const values = sums.first.floats() + row * sums.stride;
      const Real factor = factors[row];
      for (int64_t at = 0; at < sums.columns; at += kLanes)
        store_vector(values, at, load_vector(values, at) * factor);
    }
  }

  const Attention& kernel_;
  const AttentionTiling& tiling_;
  Rooms rooms_{tiling_, kernel_.qkv};
  Scratch keys_ = rooms_.for_keys(), values_ = rooms_.for_keys(), value_columns_ = rooms_.for_keys();
  Scratch queries_ = rooms_.for_queries(), query_rows_ = rooms_.for_queries(), outputs_ = rooms_.for_sums();
  Scratch scores_ = Rooms::for_scores(), weights_ = rooms_.for_tile(), weight_columns_ = rooms_.for_tile();
  ByQuery<float> peaks_{}, fades_{}, sums_{};
};

/// One thread's backward: each tile's probabilities come back from the scores and the saved log-sum-exp.
class Backward {
 public:
  Backward(const AttentionBackward& kernel, const AttentionTiling& tiling)
      : kernel_(kernel), tiling_(tiling) {}

  /// Writes the gradient of the task's queries, and adds its part of the keys' and the values' to two panels.
  void run(Task task, const Matrix& d_keys, const Matrix& d_values) {
    const Range all{0, tiling_.length};
    const Matrix keys = pack(tiling_.keys(kernel_.qkv, task), all, keys_);
    const Lines key_columns = columns_of(keys, key_columns_);
    const Lines values = rows_of(pack(tiling_.values(kernel_.qkv, task), all, values_));
    tiling_.for_each_block(task, [&](Range some) HWY_ATTR {
      const Block block(tiling_, task, some);
      const Matrix queries = pack(tiling_.queries(kernel_.qkv, task), some, queries_);
      const Matrix d_outputs = pack(tiling_.queries(kernel_.d_output, task), some, d_outputs_);
      const Lines query_rows = side_by_side(rows_of(queries), query_rows_);
      const Lines d_output_rows = side_by_side(rows_of(d_outputs), d_output_rows_);
      const Lines query_columns = columns_of(queries, query_columns_);
      const Lines d_output_columns = columns_of(d_outputs, d_output_columns_);
      const Matrix d_queries = panel_in(d_queries_, some.size(), tiling_.spec.head_size);
      prepare(task, some, d_outputs);
      block.for_each_tile([&](Range tile) HWY_ATTR {
        block.score(rows_of(keys), query_rows, tile, scores_.floats());
        dots(values.some(tile), d_output_rows, block.tile_in(d_probabilities_, tile));
        with_known_dtype(d_scores_.dtype, [&](const auto& known) HWY_ATTR {
          differentiate(block, tile, known(probabilities_), known(d_scores_));
        });
        const Matrix d_scores = block.tile_in(d_scores_, tile);
        dots(rows_of(block.tile_in(probabilities_, tile)), d_output_columns, d_values.slice(tile), true);
        dots(rows_of(d_scores), query_columns, d_keys.slice(tile), true);
        dots(columns_of(d_scores, d_score_columns_), key_columns.cut(tile), d_queries, tile.begin > 0);
      });
      unpack(d_queries, tiling_.queries(kernel_.d_qkv, task), some);
    });
  }

 private:
  /// A query's baseline is the mean gradient of its probabilities, weighted by them: output · d_output.
  HWY_FLATTEN void prepare(Task task, Range some, const Matrix d_outputs) {
    log_sum_exps_ = baselines_ = {};  // so that padding adds nothing
    std::copy_n(tiling_.log_sum_exps(kernel_.log_sum_exp, task) + some.begin, some.size(),
                log_sum_exps_.begin());
    for_each_head(tiling_.queries(kernel_.output, task), some, [&](int64_t row, Elements output) HWY_ATTR {
      baselines_[row] = sum_over(tiling_.spec.head_size, [&](Chunk chunk) HWY_ATTR {
        return load(output, chunk) * load_vector(d_outputs.row(row), chunk.at);
      });
    });
  }

  /// Turns the scores into probabilities, and their gradient into that of the scores.
  HWY_INLINE HWY_FLATTEN void differentiate(const Block& block, Range tile, Elements probabilities,
                                            Elements d_scores) {
    float* const scores = scores_.floats();
    float* const d_probabilities = d_probabilities_.floats();
    const Real scale = tiling_.scale, slope = tiling_.spec.scale;
    const bool drops = block.dropout.rate > 0;
    const int64_t width = block.width;
    for (int64_t key = tile.begin; key < tile.end; ++key) {
      for (int64_t lane = 0, at = (key - tile.begin) * kBlockQueries; lane < width;
           lane += kLanes, at += kLanes) {
        const Real probability =
            bounded_exp2((load_vector(scores, at) - load_vector(log_sum_exps_.data(), lane)) * scale);
        Real used = probability, d_probability = load_vector(d_probabilities, at);
        if (HWY_UNLIKELY(drops)) {
          const Real kept = block.kept(lane, key);
          used = used * kept;
          d_probability = d_probability * kept;
        }
        store_vector(probabilities, at, used);
        store_vector(d_scores, at,
                     probability * slope * (d_probability - load_vector(baselines_.data(), lane)));
      }
    }
  }

  const AttentionBackward& kernel_;
  const AttentionTiling& tiling_;
  Rooms rooms_{tiling_, kernel_.qkv};
  Scratch keys_ = rooms_.for_keys(), key_columns_ = rooms_.for_keys(), values_ = rooms_.for_keys();
  Scratch queries_ = rooms_.for_queries(), query_rows_ = rooms_.for_queries(),
          query_columns_ = rooms_.for_queries();
  Scratch d_outputs_ = rooms_.for_queries(), d_output_rows_ = rooms_.for_queries();
  Scratch d_output_columns_ = rooms_.for_queries(), d_queries_ = rooms_.for_sums();
  Scratch scores_ = Rooms::for_scores(), d_probabilities_ = Rooms::for_scores();
  Scratch probabilities_ = rooms_.for_tile(), d_scores_ = rooms_.for_tile(),
          d_score_columns_ = rooms_.for_tile();
  ByQuery<float> log_sum_exps_{}, baselines_{};
};

void attention(const Attention& kernel) {
  const AttentionTiling tiling(kernel.spec, kernel.qkv);
  parallel_for(tiling.task_count(), tiling.task_cost(), [&](Range tasks) HWY_ATTR {
    Forward forward(kernel, tiling);
    for (int64_t index = tasks.begin; index < tasks.end; ++index) forward.run(tiling.task(index));
  });
}

void attention_backward(const AttentionBackward& kernel) {
  const AttentionTiling tiling(kernel.spec, kernel.qkv);
  const int64_t panel_size = padded(tiling.length) * padded(kernel.spec.head_size),
                task_size = 2 * panel_size;
  const auto panel = [&](Elements room)
                         HWY_ATTR { return panel_in(room, tiling.length, kernel.spec.head_size); };
  const auto deliver = [&](Elements total, Task task) HWY_ATTR {
    unpack(panel(total), tiling.keys(kernel.d_qkv, task), {0, tiling.length});
    unpack(panel(total + panel_size), tiling.values(kernel.d_qkv, task), {0, tiling.length});
  };
  // Shares of a head sum the gradients of its keys and values apart, so the result does not depend on timing.
  const bool is_shared = tiling.shares > 1;
  const Scratch parts(is_shared ? tiling.task_count() * task_size : 0);
  parallel_for(tiling.task_count(), tiling.task_cost(), [&](Range tasks) HWY_ATTR {
    Backward backward(kernel, tiling);
    const Scratch whole(is_shared ? 0 : task_size);
    for (int64_t index = tasks.begin; index < tasks.end; ++index) {
      const Elements sums = is_shared ? parts + index * task_size : whole + 0;
      set_zero(sums, task_size);
      backward.run(tiling.task(index), panel(sums), panel(sums + panel_size));
      if (!is_shared) deliver(sums, tiling.task(index));
    }
  });
  parallel_for(is_shared ? tiling.kv_count : 0, task_size, [&](Range heads) HWY_ATTR {
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      const Elements total = parts + head * tiling.shares * task_size;
      sum_rows(total, tiling.shares, task_size, total);
      deliver(total, tiling.task(head * tiling.shares));
    }
  });
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(Attention, attention)
SHERD_CPU_KERNEL(AttentionBackward, attention_backward)

}  // namespace sherd::kernels
#endif
