#pragma once

#include <vector>

#include "autograd/ops/attention.h"

namespace sherd {

/// The keys and values of one sequence so far, in every layer, so that a further token costs one position's
/// work. It takes a prompt at once, and then one token at a time. Nothing is recorded for backward.
class KeyValueCache {
 public:
  /// The positions that are held.
  int64_t length() const { return length_; }

  /// Causal `attention` of new positions to themselves and to those held, which they then join.
  Variable attend(int64_t layer, const Variable& qkv, const AttentionOptions& options);
  /// Once every layer has seen the new positions.
  void advance(int64_t positions) { length_ += positions; }

 private:
  /// For each layer, [2 * kv_heads, capacity, head_size]: the keys, then the values. Spare positions are
  /// zero.
  std::vector<Tensor> layers_;
  int64_t length_ = 0;
};

/// Attention through the cache, or without one if it is null.
inline Variable attention(const Variable& qkv, const AttentionOptions& options, KeyValueCache* cache,
                          int64_t layer) {
  return cache != nullptr ? cache->attend(layer, qkv, options) : attention(qkv, options);
}

}  // namespace sherd
