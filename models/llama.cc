#include <bit>

#include "models/llama_settings.h"

namespace sherd {
namespace {

class Block : public ModuleOf<Block> {
 public:
  Block(const LlamaSettings& settings, int64_t layer) : s_(settings), layer_(layer) {}

  Variable forward(const Variable& x, const Tensor& angles, KeyValueCache* cache) {
    const Variable qkv = rotate_heads(qkv_(attention_norm_(x)), angles);
    const Variable mixed = attention(
        qkv,
        {.heads = s_.heads, .kv_heads = s_.kv_heads, .dropout = is_training() ? s_.attention_dropout : 0},
        cache, layer_);
    const Variable stream = attention_out_.with_residual(mixed, x);
    return down_.with_residual(swiglu(gate_and_up_(mlp_norm_(stream))), stream);
  }

 private:
  using Parts = std::vector<FusedLinear::Part>;

  Norm* add_head_norm(const char* name) {
    return s_.has_head_norms ? &add<Norm>(name, s_.head_size, s_.norm) : nullptr;
  }

  Variable rotate_heads(Variable qkv, const Tensor& angles) const {
    if (!s_.has_head_norms) return rope(std::move(qkv), angles, s_.heads + s_.kv_heads);
    return norm_and_rope(std::move(qkv), angles,
                         {{s_.heads, query_norm_->weight}, {s_.kv_heads, key_norm_->weight}},
                         s_.norm.epsilon);
  }

  const LlamaSettings& s_;
  int64_t layer_;
  Norm& attention_norm_ = add<Norm>("input_layernorm", s_.width, s_.norm);
  Linear& qkv_ = add<FusedLinear>("self_attn.qkv_proj", s_.width,
                                  Parts{{"q_proj", (s_.heads * s_.head_size)},
                                        {"k_proj", (s_.kv_heads * s_.head_size)},
                                        {"v_proj", (s_.kv_heads * s_.head_size)}},
                                  s_.has_qkv_bias, s_.initializer);
  Norm* query_norm_ = add_head_norm("self_attn.q_norm");
  Norm* key_norm_ = add_head_norm("self_attn.k_norm");
  Linear& attention_out_ = add<Linear>("self_attn.o_proj", (s_.heads * s_.head_size), s_.width,
                                       LinearOptions{s_.has_output_bias, s_.initializer});
  Norm& mlp_norm_ = add<Norm>("post_attention_layernorm", s_.width, s_.norm);
  Linear& gate_and_up_ = add<FusedLinear>("mlp.gate_up_proj", s_.width,
                                          Parts{{"gate_proj", s_.inner_width}, {"up_proj", s_.inner_width}},
                                          s_.has_mlp_bias, s_.initializer);
  Linear& down_ =
      add<Linear>("mlp.down_proj", s_.inner_width, s_.width, LinearOptions{s_.has_mlp_bias, s_.initializer});
};

LanguageModel::Info describe(const LlamaSettings& s) {
  LanguageModel::Info info{.kind = {s.class_name, "model."},
                           .vocab_size = s.vocab_size,
                           .width = s.width,
                           .attention_width = s.heads * s.head_size,
                           .context_length = std::min(s.positions, s.window.value_or(s.positions))};
  if (s.window) {
    info.limit = {*s.window,
                  fmt::format("sliding_window of {}, and attention that slides is not supported", *s.window)};
  }
  return info;
}

class Llama final : public LanguageModel {
 public:
  explicit Llama(const LlamaSettings& settings) : LanguageModel(describe(settings)), s_(settings) {
    for (int64_t layer = 0; layer < s_.layers; ++layer)
      layers_.emplace_back(add_block<Block>("model.layers", s_, layer));
  }

 private:
  Variable hidden_states(const Tensor& tokens, Range positions, KeyValueCache* cache) override {
    if (!angles_ || angles_.size(0) < positions.end)
      angles_ = rope_table(s_.frequencies, static_cast<int64_t>(std::bit_ceil<uint64_t>(positions.end)));
    const Tensor angles = angles_.slice(0, positions);
    Variable x = tokens_(tokens);
    for (Block& block : layers_) x = block(x, angles, cache);
    return final_norm_(x);
  }
  OutputHead& head() override { return head_; }

  const LlamaSettings s_;
  Embedding& tokens_ =
      add<Embedding>("model.embed_tokens", s_.vocab_size, s_.width, s_.initializer, s_.padding_id);
  Norm& final_norm_ = add<Norm>("model.norm", s_.width, s_.norm);
  OutputHead& head_ = add<OutputHead>("lm_head", tokens_, s_.is_tied, s_.initializer);
  ModuleList<Block> layers_;
  /// Long enough for every position so far.
  Tensor angles_;
};

}  // namespace

std::unique_ptr<LanguageModel> make_llama(const Config& config) {
  return std::make_unique<Llama>(LlamaSettings(config));
}

}  // namespace sherd
