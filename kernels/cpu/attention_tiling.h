#pragma once

#include <numbers>
#include <numeric>

#include "kernels/attention.h"
#include "kernels/cpu/parallel.h"

namespace sherd::kernels {

/// How attention is cut up, in forward and backward alike.
///
/// A *task* is one key-value head of one sequence, or a share of one if there are too few for the threads.
/// Its queries are numbered by position, and then by head within the group. It takes a *block* of queries at
/// a time, and scores them against one *tile* of keys at a time.
struct AttentionTiling {
  static constexpr int64_t kBlockQueries = 64, kTileKeys = 128;

  struct Task {
    int64_t sequence, kv_head, share;
  };

  /// A task's queries, keys or values, in a tensor that is laid out like the input or the output.
  struct Heads {
    Elements first;
    int64_t per_position, size, positions, stride;

    Elements operator[](int64_t index) const {
      return first + (index / per_position * stride + index % per_position * size);
    }
  };

  AttentionTiling(const AttentionSpec& attention, const Tensor& qkv)
      : spec(attention),
        length(qkv.size(1)),
        group(spec.heads / spec.kv_heads),
        kv_count(qkv.size(0) * spec.kv_heads),
        shares(shares_for(kv_count, ceil_div(length * group, kBlockQueries))) {}

  int64_t task_count() const { return kv_count * shares; }
  int64_t task_cost() const { return length * length * group; }
  Task task(int64_t index) const {
    return {index / shares / spec.kv_heads, index / shares % spec.kv_heads, index % shares};
  }

  /// Shares take blocks in turn, which evens out the triangle of causal work.
  template <class Visit>
  void for_each_block(Task task, const Visit& visit) const {
    for (int64_t first = task.share * kBlockQueries; first < length * group; first += shares * kBlockQueries)
      visit(Range{first, std::min(length * group, first + kBlockQueries)});
  }

  /// How many keys a query attends to, from the first.
  int64_t keys_seen_by(int64_t query) const {
    return spec.causal ? std::min(length, query / group + 1) : length;
  }

  /// Where a query's first probability stands in [batch, length, heads, length].
  int64_t dropout_index(Task task, int64_t query) const {
    const int64_t position = task.sequence * length + query / group;
    return (position * spec.heads + task.kv_head * group + query % group) * length;
  }

  Heads queries(const Tensor& tensor, Task task) const {
    return heads(tensor, task, task.kv_head * group, group);
  }
  Heads keys(const Tensor& qkv, Task task) const { return heads(qkv, task, spec.heads + task.kv_head, 1); }
  Heads values(const Tensor& qkv, Task task) const {
    return heads(qkv, task, spec.heads + spec.kv_heads + task.kv_head, 1);
  }
  /// They are kept before scaling, as peaks are, so that the highest score less its own peak is exactly zero.
  float* log_sum_exps(const Tensor& all, Task task) const {
    return all.data<float>() + (task.sequence * spec.kv_heads + task.kv_head) * length * group;
  }

  AttentionSpec spec;
  int64_t length, group, kv_count, shares;
  /// Scores times this are powers of two.
  float scale = spec.scale * std::numbers::log2e_v<float>;

 private:
  /// Enough to divide evenly among the threads, or for four tasks each. Every share costs backward a copy of
  /// the keys' and values' gradients.
  static int64_t shares_for(int64_t heads, int64_t blocks) {
    const int64_t threads = thread_count();
    return std::max<int64_t>(1, std::min({threads / std::gcd(heads, threads),
                                          ceil_div(4 * threads, std::max<int64_t>(heads, 1)), blocks}));
  }

  Heads heads(const Tensor& tensor, Task task, int64_t first, int64_t count) const {
    const int64_t width = tensor.size(2);
    return {Elements(tensor) + (task.sequence * length * width + first * spec.head_size), count,
            spec.head_size, length, width};
  }
};

}  // namespace sherd::kernels
