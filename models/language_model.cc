#include "models/language_model.h"

namespace sherd {

void LanguageModel::Info::require_length(int64_t length, std::string_view what) const {
  require<InputError>(length <= limit.tokens, "{} {} is more than the model's {}", what, length, limit.cause);
}

double LanguageModel::training_flops(int64_t length) {
  int64_t weights = head().weight.shape().numel();
  for_each_module([&](const std::string& /*path*/, const Module& module) {
    if (const auto* const layer = dynamic_cast<const Linear*>(&module))
      weights += layer->weight.shape().numel();
  });
  // A token meets half the keys and half the values. Backward costs twice what forward does.
  const auto tokens = static_cast<double>(length);
  const double multiply_adds = static_cast<double>(weights) +
                               static_cast<double>(std::ssize(blocks_) * info_.attention_width) * tokens;
  return 6 * multiply_adds * tokens;
}

std::vector<const Module*> LanguageModel::large_parts() const {
  std::vector<const Module*> parts;
  for (const Child& child : children()) {
    if (dynamic_cast<const Norm*>(child.module.get()) == nullptr) parts.push_back(child.module.get());
  }
  return parts;
}

Variable LanguageModel::checked_hidden_states(const Tensor& tokens, KeyValueCache* cache) {
  require(tokens.ndim() == 2, "a language model takes tokens of [batch, length], not {}", tokens.shape());
  const Range positions = Range{0, tokens.size(1)}.shifted(cache != nullptr ? cache->length() : 0);
  info_.require_length(positions.end, "a sequence's length");
  Variable hidden = hidden_states(tokens, positions, cache);
  if (cache != nullptr) cache->advance(positions.size());
  return hidden;
}

Loss LanguageModel::compute_loss(const Tensor& tokens, const Tensor& targets) {
  return head().loss(checked_hidden_states(tokens, nullptr), targets);
}

Variable LanguageModel::compute_logits(const Tensor& tokens, int64_t first_position, KeyValueCache* cache) {
  return head()(slice(checked_hidden_states(tokens, cache), 1, {first_position, tokens.size(1)}));
}

std::unique_ptr<LanguageModel> make_language_model(const Config& config) {
  if (config.has("quantization_config"))
    config.refuse("quantization_config", "quantised models are not supported");
  if (!config.flag("is_causal", true))
    config.refuse("is_causal", "only causal language models are supported");
  if (!config.object("per_layer_config").is_empty())
    config.refuse("per_layer_config", "all layers must have the same settings");
  if (const Config code = config.object("auto_map"); code.has("AutoModelForCausalLM"))
    code.refuse("AutoModelForCausalLM", "a model with its own code is not supported");
  using Make = std::unique_ptr<LanguageModel> (*)(const Config&);
  return config.choose<Make>("model_type", std::nullopt,
                             {{"gpt2", make_gpt2},
                              {"llama", make_llama},
                              {"mistral", make_llama},
                              {"qwen2", make_llama},
                              {"qwen3", make_llama}})(config);
}

Activation activation_in(const Config& config, const std::string& key, const std::string& fallback) {
  return config.choose<Activation>(key, fallback,
                                   {{"gelu", gelu},
                                    {"gelu_fast", gelu_tanh},
                                    {"gelu_new", gelu_tanh},
                                    {"gelu_pytorch_tanh", gelu_tanh},
                                    {"relu", relu},
                                    {"silu", silu},
                                    {"swish", silu}});
}

}  // namespace sherd
