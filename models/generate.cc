#include "models/generate.h"

#include <algorithm>

#include "models/evaluation_mode.h"
#include "runtime/rank.h"

namespace sherd {

std::vector<int32_t> generate(LanguageModel& model, std::span<const int32_t> prompt,
                              const GenerateOptions& options) {
  const LanguageModel::Info& info = model.info();
  require(!prompt.empty(), "generate: the prompt has no tokens");
  info.require_length(std::ssize(prompt), "the prompt's length");
  for (const int32_t token : prompt) {
    require<InputError>(token >= 0 && token < info.vocab_size,
                        "the prompt has token {}, but the model's vocabulary has only {}", token,
                        info.vocab_size);
  }
  const EvaluationMode evaluating(model);
  const int64_t count = std::min(options.max_tokens, info.room_after(std::ssize(prompt)));
  const Range vocabulary{0, std::min(options.vocab_size, info.vocab_size)};

  KeyValueCache cache;
  std::vector<int32_t> made, unseen(prompt.begin(), prompt.end());
  while (std::ssize(made) < count) {
    const Variable logits = model.next_logits(Tensor::from(unseen, {1, std::ssize(unseen)}), &cache);
    const int32_t drawn = sample_token(slice(logits, -1, vocabulary).to_floats(), options.sampling,
                                       derive_key(options.key, made.size()));
    // Ranks on different processors round differently, and must not part ways.
    const int32_t token =
        Rank::current().communicator().gather_values("a new token", std::vector{drawn}).front();
    if (std::ranges::count(options.stop_tokens, token) > 0) break;
    made.push_back(token);
    if (options.on_token) options.on_token(token);
    unseen = {token};
  }
  return made;
}

}  // namespace sherd
