#pragma once

#include <memory>

#include "models/hugging_face.h"
#include "models/key_value_cache.h"
#include "models/layers.h"

namespace sherd {

/// A causal language model. Tokens and targets are integer tensors of [batch, length].
class LanguageModel : public Module {
 public:
  /// The longest sequence that a model takes. Learned positions end, but rotary ones go on.
  struct LengthLimit {
    int64_t tokens = INT32_MAX;
    /// What follows "the model's" in an error.
    std::string cause = "limit";
  };

  struct Info {
    /// Throws an `InputError` that begins with `what`, if sequences cannot be so long.
    void require_length(int64_t length, std::string_view what) const;
    /// How many tokens can be predicted after a prompt. The last one needs no position.
    int64_t room_after(int64_t prompt_length) const { return limit.tokens - prompt_length + 1; }

    TransformersClass kind;
    int64_t vocab_size, width;
    /// Of all query heads of one layer.
    int64_t attention_width;
    /// The length that it was made for, within the limit.
    int64_t context_length;
    LengthLimit limit;
  };

  /// The mean cross-entropy of the targets, each of which is the token after its position.
  Loss loss(const Tensor& tokens, const Tensor& targets) {
    return call(&LanguageModel::compute_loss, tokens, targets);
  }
  /// [batch, length, vocabulary].
  Variable logits(const Tensor& tokens) { return call(&LanguageModel::compute_logits, tokens, 0, nullptr); }
  /// [batch, 1, vocabulary], for the token after the last. With a cache, the tokens follow those in it, and
  /// join them.
  Variable next_logits(const Tensor& tokens, KeyValueCache* cache = nullptr) {
    return call(&LanguageModel::compute_logits, tokens, tokens.size(-1) - 1, cache);
  }

  const Info& info() const { return info_; }
  /// Of the matrix products in a forward and a backward over one sequence, with causal attention at half
  /// the cost of full.
  double training_flops(int64_t length);
  /// The repeated layers: what to checkpoint.
  const std::vector<Module*>& blocks() const { return blocks_; }
  /// The blocks, the embeddings and the head: what to wrap.
  std::vector<const Module*> large_parts() const;

 protected:
  explicit LanguageModel(Info info) : info_(std::move(info)) {}

  template <class Block, class... Args>
  Block& add_block(const std::string& list, Args&&... args) {
    Block& block = add<Block>(list + "." + std::to_string(blocks_.size()), std::forward<Args>(args)...);
    blocks_.push_back(&block);
    return block;
  }

  /// [batch, length, width], after the last norm. The cache may be null.
  virtual Variable hidden_states(const Tensor& tokens, Range positions, KeyValueCache* cache) = 0;
  virtual OutputHead& head() = 0;

 private:
  Variable checked_hidden_states(const Tensor& tokens, KeyValueCache* cache);
  Loss compute_loss(const Tensor& tokens, const Tensor& targets);
  Variable compute_logits(const Tensor& tokens, int64_t first_position, KeyValueCache* cache);

  Info info_;
  std::vector<Module*> blocks_;
};

/// The model that a config describes, with random initialisers. A setting that would change the mathematics
/// and is not supported is refused by name.
std::unique_ptr<LanguageModel> make_language_model(const Config& config);

std::unique_ptr<LanguageModel> make_gpt2(const Config& config);
std::unique_ptr<LanguageModel> make_llama(const Config& config);

using Activation = Variable (*)(const Variable&);
/// The activation that a field names, as Transformers spells them.
Activation activation_in(const Config& config, const std::string& key, const std::string& fallback);

}  // namespace sherd
