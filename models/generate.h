#pragma once

#include <functional>
#include <span>
#include <vector>

#include "models/language_model.h"
#include "models/sampling.h"

namespace sherd {

struct GenerateOptions {
  int64_t max_tokens = 256;
  Sampling sampling;
  /// Decides the draws.
  uint64_t key = 0;
  /// Drawing one of these ends the text.
  std::vector<int32_t> stop_tokens;
  /// Only tokens below this are drawn, for a model with more rows than its tokenizer has tokens.
  int64_t vocab_size = INT32_MAX;
  /// Hears of each new token as it comes.
  std::function<void(int32_t)> on_token;
};

/// Continues a prompt without dropout, and returns the new tokens, but no stop token. The model's length
/// limit ends them too. Collective, and all ranks get the same.
///
/// Each token is a forward. So that weights are gathered and cast only once, shard with `grad_op` or `none`.
std::vector<int32_t> generate(LanguageModel& model, std::span<const int32_t> prompt,
                              const GenerateOptions& options);

}  // namespace sherd
