#include <cmath>
#include <numeric>

#include "models/language_model.h"

namespace sherd {
namespace {

/// Transformers takes the second name for each of these too.
std::string either(const Config& config, const std::string& own, const std::string& common) {
  return config.has(common) ? common : own;
}

struct Settings {
  explicit Settings(const Config& config)
      : vocab_size(config.size("vocab_size", 50257)),
        positions(config.size(either(config, "n_positions", "max_position_embeddings"), 1024)),
        width(config.size(either(config, "n_embd", "hidden_size"), 768)),
        layers(config.integer(either(config, "n_layer", "num_hidden_layers"), 12, 1, Config::kMostLayers)),
        heads(config.size(either(config, "n_head", "num_attention_heads"), 12)),
        inner_width(config.size("n_inner", 4 * width)),
        activation(activation_in(config, "activation_function", "gelu_new")),
        norm{.centered = true, .epsilon = config.positive("layer_norm_epsilon", 1e-5)},
        embedding_dropout(config.rate("embd_pdrop", 0.1)),
        attention_dropout(config.rate("attn_pdrop", 0.1)),
        residual_dropout(config.rate("resid_pdrop", 0.1)),
        deviation(static_cast<float>(config.positive("initializer_range", 0.02))),
        scales_by_head_size(config.flag("scale_attn_weights", true)),
        scales_by_layer(config.flag("scale_attn_by_inverse_layer_idx", false)),
        is_tied(config.flag("tie_word_embeddings", true)) {
    if (width % heads != 0) {
      config.refuse(either(config, "n_head", "num_attention_heads"),
                    fmt::format("{} heads must divide the width, {}", heads, width));
    }
    if (config.flag("add_cross_attention", false))
      config.refuse("add_cross_attention", "that is not supported");
    if (!config.object("pruned_heads").is_empty()) config.refuse("pruned_heads", "that is not supported");
  }

  LinearOptions reading() const {
    return {.initializer = init::normal(deviation), .layout = WeightLayout::input_major};
  }
  /// Layers that add to the residual stream start smaller, so that its variance does not grow with depth.
  LinearOptions writing() const {
    return {.initializer = init::normal(deviation / std::sqrt(static_cast<float>(2 * layers))),
            .layout = WeightLayout::input_major};
  }

  int64_t vocab_size, positions, width, layers, heads, inner_width;
  Activation activation;
  NormOptions norm;
  double embedding_dropout, attention_dropout, residual_dropout;
  float deviation;
  bool scales_by_head_size, scales_by_layer, is_tied;
};

class Block : public ModuleOf<Block> {
 public:
  Block(const Settings& settings, int64_t layer) : s_(settings), layer_(layer) {
    const int64_t head_size = s_.width / s_.heads;
    if (s_.scales_by_head_size) score_scale_ /= std::sqrt(static_cast<double>(head_size));
    if (s_.scales_by_layer) score_scale_ /= static_cast<double>(layer + 1);
  }

  Variable forward(const Variable& x, KeyValueCache* cache) {
    const double residual_dropout = is_training() ? s_.residual_dropout : 0;
    const Variable mixed = attention(
        qkv_(attention_norm_(x)),
        {.heads = s_.heads, .dropout = is_training() ? s_.attention_dropout : 0, .scale = score_scale_},
        cache, layer_);
    if (residual_dropout == 0) {
      const Variable stream = attention_out_.with_residual(mixed, x);
      return down_.with_residual(expand_and_activate(mlp_norm_(stream)), stream);
    }
    const auto [normed, stream] =
        mlp_norm_.with_residual(dropout(attention_out_(mixed), residual_dropout), x);
    return stream + dropout(down_(expand_and_activate(normed)), residual_dropout);
  }

 private:
  Variable expand_and_activate(const Variable& x) {
    return s_.activation == gelu_tanh ? up_.with_gelu_tanh(x) : s_.activation(up_(x));
  }

  const Settings& s_;
  int64_t layer_;
  double score_scale_ = 1;
  Norm& attention_norm_ = add<Norm>("ln_1", s_.width, s_.norm);
  Linear& qkv_ = add<Linear>("attn.c_attn", s_.width, 3 * s_.width, s_.reading());
  Linear& attention_out_ = add<Linear>("attn.c_proj", s_.width, s_.width, s_.writing());
  Norm& mlp_norm_ = add<Norm>("ln_2", s_.width, s_.norm);
  Linear& up_ = add<Linear>("mlp.c_fc", s_.width, s_.inner_width, s_.reading());
  Linear& down_ = add<Linear>("mlp.c_proj", s_.inner_width, s_.width, s_.writing());
};

class Gpt2 final : public LanguageModel {
 public:
  explicit Gpt2(const Settings& settings)
      : LanguageModel({.kind = {"GPT2LMHeadModel", "transformer."},
                       .vocab_size = settings.vocab_size,
                       .width = settings.width,
                       .attention_width = settings.width,
                       .context_length = settings.positions,
                       .limit = {settings.positions, fmt::format("{} positions", settings.positions)}}),
        s_(settings) {
    for (int64_t layer = 0; layer < s_.layers; ++layer)
      layers_.emplace_back(add_block<Block>("transformer.h", s_, layer));
  }

 private:
  Variable hidden_states(const Tensor& tokens, Range positions, KeyValueCache* cache) override {
    std::vector<int32_t> indices(positions.size());
    std::iota(indices.begin(), indices.end(), static_cast<int32_t>(positions.begin));
    Variable x = tokens_(tokens);
    x = x + positions_(Tensor::from(indices, {positions.size()}));
    x = dropout(x, is_training() ? s_.embedding_dropout : 0);
    for (Block& block : layers_) x = block(x, cache);
    return final_norm_(x);
  }
  OutputHead& head() override { return head_; }

  const Settings s_;
  Embedding& tokens_ = add<Embedding>("transformer.wte", s_.vocab_size, s_.width, init::normal(s_.deviation));
  Embedding& positions_ =
      add<Embedding>("transformer.wpe", s_.positions, s_.width, init::normal(s_.deviation));
  Norm& final_norm_ = add<Norm>("transformer.ln_f", s_.width, s_.norm);
  OutputHead& head_ = add<OutputHead>("lm_head", tokens_, s_.is_tied, init::normal(s_.deviation));
  ModuleList<Block> layers_;
};

}  // namespace

std::unique_ptr<LanguageModel> make_gpt2(const Config& config) {
  return std::make_unique<Gpt2>(Settings(config));
}

}  // namespace sherd
