#pragma once

#include "models/language_model.h"

namespace sherd {

/// What a config of the Llama family says: Llama, Mistral, Qwen2 or Qwen3.
struct LlamaSettings {
  explicit LlamaSettings(const Config& config);

  std::string class_name;
  int64_t vocab_size, positions, width, inner_width, layers, heads, kv_heads, head_size;
  std::vector<float> frequencies;
  /// A sliding window changes nothing while a sequence fits inside it.
  std::optional<int64_t> window;
  NormOptions norm;
  double attention_dropout;
  Initializer initializer;
  bool has_qkv_bias, has_output_bias, has_mlp_bias;
  /// Each query head and each key head goes through a norm.
  bool has_head_norms;
  bool is_tied;
  int32_t padding_id = -1;

 private:
  struct Family;
  LlamaSettings(const Config& config, const Family& family);
};

}  // namespace sherd
