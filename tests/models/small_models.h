#pragma once

#include <cmath>

#include "fsdp/fsdp.h"
#include "models/export.h"
#include "models/language_model.h"
#include "tests/support/testing.h"

namespace sherd::test {

// Later fields override earlier ones. The weights are large, so that every part of a model shows in its
// output.
inline Config gpt2(const std::string& more = "") {
  return Config::parse(
      R"({"model_type": "gpt2", "vocab_size": 37, "n_positions": 16, "n_embd": 12, "n_layer": 2,
                           "n_head": 3, "initializer_range": 0.3)" +
          more + "}",
      "config.json");
}

inline Config llama(const std::string& more = "") {
  return Config::parse(
      R"({"model_type": "llama", "vocab_size": 37, "hidden_size": 16, "intermediate_size": 20,
                           "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
                           "initializer_range": 0.3)" +
          more + "}",
      "config.json");
}

inline Config family(const std::string& type, const std::string& more = "") {
  return llama(R"(, "head_dim": 6, "model_type": ")" + type + '"' + more);
}

inline std::vector<Config> every_kind() {
  return {gpt2(R"(, "scale_attn_by_inverse_layer_idx": true, "n_positions": 160)"),
          llama(R"(, "attention_bias": true, "mlp_bias": true)"), family("mistral"), family("qwen2"),
          family("qwen3")};
}

inline Tensor tokens(int64_t sequences, int64_t length) {
  return Array::random({sequences, length}, 1)
      .map([](double x) { return std::floor(x * 9 + 18); })
      .to_tensor(int32);
}

/// A model with storage, for evaluation.
struct Loaded {
  Loaded(Rank& rank, const Config& settings, const Path& weights = {}, FsdpOptions options = {})
      : config(settings),
        model(make(settings, weights)),
        fsdp(rank, *model, wrapped(std::move(options), *model)) {}

  static FsdpOptions wrapped(FsdpOptions options, const LanguageModel& model) {
    options.wrap = wrap_these(model.large_parts());
    return options;
  }

  static std::unique_ptr<LanguageModel> make(const Config& config, const Path& weights) {
    std::unique_ptr<LanguageModel> model = make_language_model(config);
    if (!weights.empty()) load_weights(*model, model->info().kind, weights);
    model->set_training(false);
    return model;
  }

  Array logits() const { return Array::of(model->logits(tokens(2, 9)).tensor()); }
  void save(const Path& folder, const ExportOptions& options = {}) const {
    export_model(
        *model, model->info().kind, config,
        [&](const Parameter& parameter, Range elements) { return fsdp.weights(parameter, elements); }, folder,
        options);
  }

  Config config;
  std::unique_ptr<LanguageModel> model;
  Fsdp fsdp;
};

}  // namespace sherd::test
