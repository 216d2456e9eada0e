#include "models/llama_settings.h"

#include <algorithm>
#include <numbers>

namespace sherd {
namespace {

constexpr const char* kFullLayer = "full_attention";
constexpr const char* kSlidingLayer = "sliding_attention";

/// Llama 3 slows down the pairs that turn less than a few times in the original context, to reach a longer
/// one.
void stretch_like_llama3(const Config& config, const Config& rope, std::vector<float>& frequencies) {
  const double factor = rope.positive("factor", std::nullopt);
  const double few_turns = rope.positive("low_freq_factor", std::nullopt);
  const double many_turns = rope.positive("high_freq_factor", std::nullopt);
  const std::string original = "original_max_position_embeddings";
  const double context =
      config.positive(original, rope.positive(original, config.positive("max_position_embeddings", 2048)));
  if (many_turns <= few_turns) rope.refuse("high_freq_factor", "must be above low_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double unchanged = std::clamp((turns - few_turns) / (many_turns - few_turns), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (unchanged + (1 - unchanged) / factor));
  }
}

/// Transformers 4 writes rope_theta and rope_scaling. Transformers 5 puts both in rope_parameters.
std::vector<float> read_frequencies(const Config& config, int64_t head_size) {
  constexpr int64_t kLargestHead = 4096;
  if (head_size == 0 || head_size > kLargestHead || head_size % 2 != 0) {
    config.refuse(
        config.has("head_dim") ? "head_dim" : "num_attention_heads",
        fmt::format("rotary positions need heads of an even size up to {}, not {}", kLargestHead, head_size));
  }
  const Config rope =
      config.object(config.object("rope_scaling").is_empty() ? "rope_parameters" : "rope_scaling");
  for (const char* layer_type : {kFullLayer, kSlidingLayer}) {
    if (rope.has(layer_type)) rope.refuse(layer_type, "all layers must have the same rotary positions");
  }
  if (config.flag("rope_interleaved", false)) config.refuse("rope_interleaved", "that is not supported");
  for (const Config& place : {config, rope}) {
    if (place.positive("partial_rotary_factor", 1) != 1)
      place.refuse("partial_rotary_factor", "only 1 is supported");
  }
  std::vector<float> frequencies =
      rope_frequencies(head_size, rope.positive("rope_theta", config.positive("rope_theta", 10000)));

  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  if (const std::string type = rope.text(type_key, "default"); type == "llama3") {
    stretch_like_llama3(config, rope, frequencies);
  } else if (type == "linear") {
    for (float& frequency : frequencies)
      frequency /= static_cast<float>(rope.positive("factor", std::nullopt));
  } else if (type != "default") {
    rope.refuse(type_key, "only these are supported: default, linear, llama3");
  }
  return frequencies;
}

enum class Windows : uint8_t { never, in_all_layers, in_later_layers_if_used };

std::optional<int64_t> read_window(const Config& config, Windows windows, int64_t layers) {
  const bool is_optional = windows == Windows::in_later_layers_if_used;
  const bool has_window = windows != Windows::never && !config.is_null("sliding_window") &&
                          (!is_optional || config.flag("use_sliding_window", false));
  bool slides =
      has_window && (!is_optional || config.integer("max_window_layers", 28, 0, INT32_MAX) < layers);
  if (config.has("layer_types")) {
    const std::vector<std::string> types = config.texts("layer_types");
    const int64_t sliding = has_window ? std::ranges::count(types, kSlidingLayer) : 0;
    if (std::ssize(types) != layers || std::ranges::count(types, kFullLayer) + sliding != layers) {
      config.refuse("layer_types", fmt::format("each of the {} layers must be {}, or {} if there is a window",
                                               layers, kFullLayer, kSlidingLayer));
    }
    slides = sliding > 0;
  }
  return slides ? std::optional(config.integer("sliding_window", 4096, 1, INT32_MAX)) : std::nullopt;
}

enum class Bias : uint8_t { never, by_config, always };

bool read_bias(const Config& config, const std::string& key, Bias bias) {
  const bool is_asked_for = config.flag(key, false);
  if (is_asked_for && bias == Bias::never) config.refuse(key, "this kind of model has no such bias");
  return is_asked_for || bias == Bias::always;
}

}  // namespace

/// How one model_type differs from the others, and its defaults in Transformers.
struct LlamaSettings::Family {
  static Family of(const Config& config) {
    Family qwen2{.class_name = "Qwen2ForCausalLM",
                 .vocab_size = 151936,
                 .positions = 32768,
                 .inner_width = 22016,
                 .kv_heads = 32,
                 .attention_bias = Bias::always,
                 .windows = Windows::in_later_layers_if_used};
    Family qwen3 = qwen2;
    qwen3.class_name = "Qwen3ForCausalLM";
    qwen3.head_size = 128;
    qwen3.attention_bias = Bias::by_config;
    qwen3.has_head_norms = true;
    const Family llama{.class_name = "LlamaForCausalLM",
                       .positions = 2048,
                       .inner_width = 11008,
                       .attention_bias = Bias::by_config,
                       .mlp_bias = Bias::by_config,
                       .heads_divide_width = true};
    const Family mistral{.class_name = "MistralForCausalLM",
                         .positions = 131072,
                         .inner_width = 14336,
                         .kv_heads = 8,
                         .windows = Windows::in_all_layers};
    return config.choose<Family>(
        "model_type", std::nullopt,
        {{"llama", llama}, {"mistral", mistral}, {"qwen2", qwen2}, {"qwen3", qwen3}});
  }

  std::string class_name;
  int64_t vocab_size = 32000, positions = 0, inner_width = 0;
  /// Without these, they follow from the query heads.
  std::optional<int64_t> kv_heads, head_size;
  /// One that is always there is on the queries, keys and values alone.
  Bias attention_bias = Bias::never;
  Bias mlp_bias = Bias::never;
  Windows windows = Windows::never;
  bool has_head_norms = false;
  /// Transformers would refuse the export otherwise.
  bool heads_divide_width = false;
};

LlamaSettings::LlamaSettings(const Config& config) : LlamaSettings(config, Family::of(config)) {}

LlamaSettings::LlamaSettings(const Config& config, const Family& family)
    : class_name(family.class_name),
      vocab_size(config.size("vocab_size", family.vocab_size)),
      positions(config.size("max_position_embeddings", family.positions)),
      width(config.size("hidden_size", 4096)),
      inner_width(config.size("intermediate_size", family.inner_width)),
      layers(config.integer("num_hidden_layers", 32, 1, Config::kMostLayers)),
      heads(config.size("num_attention_heads", 32)),
      kv_heads(config.is_null("num_key_value_heads")
                   ? heads
                   : config.size("num_key_value_heads", family.kv_heads.value_or(heads))),
      head_size(config.size("head_dim", family.head_size.value_or(width / heads))),
      frequencies(read_frequencies(config, head_size)),
      window(read_window(config, family.windows, layers)),
      norm{.centered = false, .epsilon = config.positive("rms_norm_eps", 1e-6)},
      attention_dropout(config.rate("attention_dropout", 0)),
      initializer(init::normal(static_cast<float>(config.positive("initializer_range", 0.02)))),
      has_qkv_bias(read_bias(config, "attention_bias", family.attention_bias)),
      has_output_bias(has_qkv_bias && family.attention_bias == Bias::by_config),
      has_mlp_bias(read_bias(config, "mlp_bias", family.mlp_bias)),
      has_head_norms(family.has_head_norms),
      is_tied(config.flag("tie_word_embeddings", false)) {
  if (family.heads_divide_width && width % heads != 0)
    config.refuse("hidden_size", fmt::format("must be a multiple of the {} heads", heads));
  if (heads % kv_heads != 0)
    config.refuse("num_key_value_heads",
                  fmt::format("the {} key-value heads must divide the {} heads", kv_heads, heads));
  if (activation_in(config, "hidden_act", "silu") != silu)
    config.refuse("hidden_act", "only silu is supported");
  if (config.has("pad_token_id")) {  // counted from the end if negative, as PyTorch does
    padding_id = static_cast<int32_t>(
        (config.integer("pad_token_id", 0, -vocab_size, vocab_size - 1) + vocab_size) % vocab_size);
  }
}

}  // namespace sherd
