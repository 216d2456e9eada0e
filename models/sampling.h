#pragma once

#include <cstdint>
#include <span>

namespace sherd {

/// How a token is drawn from logits. The three apply in this order, as in Transformers.
struct Sampling {
  /// What the logits are divided by. Zero takes the likeliest token.
  double temperature = 0;
  /// Keeps only this many of the likeliest tokens. Zero keeps all.
  int64_t top_k = 0;
  /// Keeps the fewest of the likeliest tokens whose chances reach this sum.
  double top_p = 1;
};

/// The key decides the draw. Among equal logits, the earlier token counts as likelier.
int32_t sample_token(std::span<const float> logits, const Sampling& sampling, uint64_t key);

}  // namespace sherd
