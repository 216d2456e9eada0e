#pragma once

#include <optional>
#include <vector>

#include "autograd/variable.h"

namespace sherd {

struct AttentionOptions {
  int64_t heads = 1;
  /// Zero means as many as `heads`. Fewer are each shared by a group of consecutive query heads.
  int64_t kv_heads = 0;
  bool causal = true;
  double dropout = 0;
  /// What scores are multiplied by. The default is 1 / sqrt(head size).
  std::optional<double> scale;
};

/// Self-attention, in memory that is linear in the length. `qkv` is [batch, length, width], with the query
/// heads, the key heads and the value heads side by side, as one linear layer makes them. The result holds
/// the query heads.
Variable attention(const Variable& qkv, const AttentionOptions& options);

/// The angle that each pair of a head's elements turns by, from one position to the next.
std::vector<float> rope_frequencies(int64_t head_size, double theta);
/// The cosines and sines for positions below `length`.
Tensor rope_table(const std::vector<float>& frequencies, int64_t length);
/// Rotary position embedding of the first `heads` heads of [batch, length, width]: the queries and keys of a
/// `qkv`. If `x` is a temporary that nothing else refers to, it is rotated in place.
Variable rope(Variable x, const Tensor& table, int64_t heads);

/// Consecutive heads that share an RMSNorm weight of [head_size].
struct HeadNorm {
  int64_t head_count;
  Variable weight;
};

/// RMSNorm of each head and then `rope`, in one pass, for the first heads of `x`: in Qwen3, `norms` are those
/// of the queries and the keys.
Variable norm_and_rope(Variable x, const Tensor& table, const std::vector<HeadNorm>& norms, double epsilon);

}  // namespace sherd
