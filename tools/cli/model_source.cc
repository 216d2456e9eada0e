#include "tools/cli/model_source.h"

#include <algorithm>

#include "models/hub_cache.h"
#include "runtime/json.h"

namespace sherd {
namespace {

constexpr const char* kStopKey = "eos_token_id";

/// Small enough to learn the default text within a minute on two cores.
constexpr std::string_view kBuiltInLlama = R"({
  "model_type": "llama", "vocab_size": 256, "max_position_embeddings": 128,
  "hidden_size": 128, "intermediate_size": 320, "num_hidden_layers": 3,
  "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5,
  "bos_token_id": null, "eos_token_id": null
})";

constexpr std::string_view kBuiltInResNet = R"({
  "model_type": "resnet", "layer_type": "basic", "embedding_size": 32, "hidden_sizes": [32, 64, 128], "depths": [1, 1, 1]
})";

bool is_folder(const Path& path) {
  std::error_code unreachable;
  return std::filesystem::is_directory(path, unreachable);
}

std::string describe_model(const Flags& flags) {
  if (!flags.model.empty()) return flags.model;
  return asks_for_images(flags) ? "the built-in ResNet" : "the built-in Llama";
}

Path resolve_name(const std::string& text, HubNeed need) {
  return is_hub_name(text) ? find_in_hub_cache(text, need) : Path(text);
}

Path find_tokenizer(const Flags& flags) {
  const Path path = resolve_name(flags.tokenizer, HubNeed::tokenizer);
  return is_folder(path) ? path / "tokenizer.json" : path;
}

Config read_config(const Flags& flags, const Path& path) {
  if (path.empty())
    return Config::parse(asks_for_images(flags) ? kBuiltInResNet : kBuiltInLlama, describe_model(flags));
  require<InputError>(path.extension() != ".safetensors", "--model {}: give the folder that holds it",
                      flags.model);
  return Config::read(is_folder(path) ? path / "config.json" : path);
}

}  // namespace

ModelSource::ModelSource(const Flags& flags)
    : ModelSource(flags, resolve_name(flags.model, HubNeed::model)) {}

ModelSource::ModelSource(const Flags& flags, const Path& model)
    : description(describe_model(flags)),
      config(read_config(flags, model)),
      weights(is_folder(model) ? model : ""),
      tokenizer(find_tokenizer(flags)) {
  if (model.empty() && !tokenizer.empty())
    config = config.with("vocab_size", open_tokenizer()->info().vocab_size);
}

std::shared_ptr<const Tokenizer> ModelSource::open_tokenizer() const {
  if (opened_) return opened_;
  if (!tokenizer.empty()) return opened_ = read_tokenizer(tokenizer);
  return opened_ = !weights.empty() && has_tokenizer(weights) ? read_tokenizer(weights) : byte_tokenizer();
}

TokenIds ModelSource::stated_stop_tokens() const {
  const bool has_file = !weights.empty() && is_taken(weights / kGenerationFile);
  return (has_file ? Config::read(weights / kGenerationFile) : config).tokens(kStopKey);
}

TokenIds ModelSource::stop_tokens() const {
  TokenIds stops = stated_stop_tokens();
  const std::optional<int32_t> end = open_tokenizer()->info().end_of_text;
  if (end && std::ranges::count(stops, *end) > 0) return stops;
  if (!tokenizer.empty() || open_tokenizer()->is_bytes()) stops.clear();
  if (end) stops.push_back(*end);
  return stops;
}

bool ModelSource::knows_end_of_text() const try {
  return !open_tokenizer()->is_bytes() && open_tokenizer()->info().end_of_text.has_value();
} catch (const InputError&) {
  return false;  // a kind that sherd cannot read may still go along with a model that trains on .bin files
}

std::map<std::string, std::string> ModelSource::config_fields() const {
  std::map<std::string, std::string> fields;
  for (const auto& [key, value] : config.json().items()) {
    const bool is_remark = key.starts_with('_') || key == "transformers_version";
    if (!is_remark && !value.is_null()) fields[key] = value.dump();
  }
  return fields;
}

ModelExport ModelSource::export_of(LanguageModel& model) const {
  ModelExport result{&model, model.info().kind, config, read_companions(weights, tokenizer)};
  if (!knows_end_of_text()) return result;
  const TokenIds stops = stop_tokens();
  if (stops == stated_stop_tokens()) return result;

  // Transformers should stop where training ended each text.
  const Json value = stops.size() == 1 ? Json(stops.front()) : Json(stops);
  result.config = config.with(kStopKey, value);
  if (const auto file = result.files.find(kGenerationFile); file != result.files.end())
    file->second = Config::parse(file->second, kGenerationFile).with(kStopKey, value).json().dump(2) + "\n";
  return result;
}

}  // namespace sherd
