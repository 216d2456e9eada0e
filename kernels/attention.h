#pragma once

#include "kernels/kernel.h"
#include "kernels/random.h"

namespace sherd::kernels {

/// Each position holds its query heads, then its key heads, then its value heads. Consecutive query heads
/// share a key and a value head.
struct AttentionSpec {
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  float scale;
  bool causal = true;
  /// Indexed as if the probabilities were [batch, length, heads, length].
  DropoutMask dropout;
};

/// Scaled dot-product attention, a tile at a time: the matrix of scores never exists.
struct Attention {
  AttentionSpec spec;
  Tensor qkv;     // [batch, length, (heads + 2 * kv_heads) * head_size]
  Tensor output;  // [batch, length, heads * head_size]
  /// fp32, one for each query and head, in an order and a base that only the backward knows.
  Tensor log_sum_exp;

  Access access() const { return {{qkv}, {output, log_sum_exp}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct AttentionBackward {
  AttentionSpec spec;
  Tensor qkv, output, log_sum_exp, d_output, d_qkv;

  Access access() const { return {{qkv, output, log_sum_exp, d_output}, {d_qkv}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Rotary position embedding of the first `heads` heads at each position; the rest is copied. Element i of a
/// head pairs with element i + head_size / 2. The inverse rotation is the backward. `output` may be `input`.
struct Rope {
  Tensor input, output;  // [batch, length, at least heads * head_size]
  Tensor table;          // fp32 [at least length, head_size]: the cosines, then the sines
  int64_t heads;
  bool inverse = false;

  bool is_in_place() const { return input.data() == output.data(); }
  Access access() const {
    const Range columns{0, is_in_place() ? heads * table.size(1) : input.size(2)};
    return {{input.slice(2, columns), table}, {output.slice(2, columns)}};
  }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// RMSNorm of each head and then `Rope`, in place.
struct NormRope {
  static constexpr int64_t kMaxHeadSize = 512;

  Tensor heads;        // [batch * length, head_count, head_size], with any stride between positions
  Tensor weight;       // [head_size]
  Tensor table;        // fp32 [length, head_size], as in `Rope`
  Tensor saved_heads;  // gets a contiguous copy of the original `heads`, if it is defined
  float epsilon;

  Access access() const { return {{heads, weight, table}, {heads, saved_heads}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct NormRopeBackward {
  Tensor d_heads;  // laid out like `NormRope::heads`: the output's gradient, which becomes the input's
  Tensor weight, table, saved_heads;
  Destination d_weight;
  float epsilon;

  Access access() const { return {{d_heads, weight, table, saved_heads}, {d_heads, d_weight.tensor}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
