// Reads Hugging Face's tokenizer.json, and the files beside it.

#include <algorithm>
#include <array>

#include "runtime/error.h"
#include "runtime/json.h"
#include "tokenizer/bpe_tokenizer.h"
#include "tokenizer/unicode.h"

namespace sherd {
namespace {

constexpr std::string_view kFileName = "tokenizer.json";
constexpr std::string_view kAdvice =
    "sherd reads byte-level BPE from a tokenizer.json. For any other tokenizer, give the data as .bin files "
    "of its tokens";
constexpr int64_t kMostTokens = int64_t{1} << 24;
constexpr size_t kMostStages = 64;
// Each of these takes far more memory than its part of the file does.
constexpr int64_t kMostUnusedIds = int64_t{1} << 18;
constexpr size_t kMostAddedBytes = size_t{1} << 23, kLongestOpening = 1024;
/// For a tokenizer whose files name none.
constexpr std::array kUsualEndsOfText{"<|endoftext|>", "<|end_of_text|>", "</s>"};

template <class... Args>
void require_support(bool holds, fmt::format_string<Args...> what, Args&&... args) {
  if (!holds) fail<InputError>("{} is not supported", fmt::format(what, std::forward<Args>(args)...));
}

/// Null if absent.
const Json& field(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }
const std::string& type_of(const Json& step) { return text_of(step.at("type")); }

/// A normalizer, pre-tokenizer or post-processor is null, one step, or a Sequence with a list of those.
std::vector<Json> steps_of(const Json& part, const std::string& list) {
  if (part.is_null()) return {};
  if (type_of(part) != "Sequence") return {part};
  std::vector<Json> steps;
  for (const Json& inner : part.at(list)) std::ranges::move(steps_of(inner, list), std::back_inserter(steps));
  return steps;
}

void check_model_kind(const Json& model) {
  // Early files name no type.
  const std::string type = model.value("type", "");
  require_support(type.empty() || type == "BPE", "the model type {}", type);
  require_support(model.contains("merges"), "a model with no merges, such as {},",
                  model.at("vocab").is_array() ? "Unigram" : "WordPiece");
  for (const char* const key :
       {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"}) {
    const Json& value = field(model, key);
    const bool is_off = value.is_null() || value == 0 || value == Json(false) || value == Json("");
    require_support(is_off, "BPE with {} {:.100}", key, value.dump());
  }
}

bool read_composes(const Json& normalizer) {
  const std::vector<Json> steps = steps_of(normalizer, "normalizers");
  for (const Json& step : steps) require_support(type_of(step) == "NFC", "the normalizer {}", type_of(step));
  return !steps.empty();
}

SplitStage read_split(const Json& step) {
  const std::string& behavior = text_of(step.at("behavior"));
  const bool keeps_only_matches = behavior == "Removed" && step.value("invert", false);
  require_support(behavior == "Isolated" || keeps_only_matches, "Split with the behavior {}", behavior);
  const Json& pattern = step.at("pattern");
  return {pattern.contains("String") ? Pattern::literal(text_of(pattern["String"]))
                                     : Pattern(text_of(pattern.at("Regex"))),
          keeps_only_matches};
}

SplitStage read_stage(const Json& step) {
  const std::string& type = type_of(step);
  if (type == "Split") return read_split(step);
  if (type == "Digits") return {Pattern(step.value("individual_digits", false) ? kOneDigit : R"(\p{N}+)")};
  require_support(type == "ByteLevel", "the pre_tokenizer {}", type);
  return {.pattern = step.value("use_regex", true) ? std::optional(Pattern(kGpt2Words)) : std::nullopt,
          .adds_space = step.at("add_prefix_space").get<bool>()};
}

std::vector<SplitStage> read_stages(const Json& pre_tokenizer) {
  const std::vector<Json> steps = steps_of(pre_tokenizer, "pretokenizers");
  require_support(steps.size() <= kMostStages, "a pre_tokenizer of more than {} steps", kMostStages);
  std::vector<SplitStage> stages;
  std::ranges::transform(steps, std::back_inserter(stages), read_stage);
  const auto byte_level = std::ranges::find(steps, "ByteLevel", type_of);
  require_support(byte_level != steps.end(), "BPE with no ByteLevel pre_tokenizer");
  require_support(byte_level + 1 == steps.end(), "a pre_tokenizer after ByteLevel");
  return stages;
}

int32_t checked_id(const Json& id) {
  require<InputError>(id.is_number_unsigned() && id < kMostTokens,
                      "the token id {:.100} is not a whole number below {}", id.dump(), kMostTokens);
  return id.get<int32_t>();
}

/// The tokens as the file spells them, with the added ones.
class Vocabulary {
 public:
  explicit Vocabulary(const Json& vocab) : ids_(vocab.size()), next_id_(static_cast<int32_t>(vocab.size())) {
    for (const auto& [token, value] : vocab.get_ref<const Json::object_t&>()) {
      const int32_t id = checked_id(value);
      require_support(id < next_id_ + kMostUnusedIds, "a vocabulary that skips more than {} ids",
                      kMostUnusedIds);
      if (id >= std::ssize(bytes_)) bytes_.resize(id + 1);
      require<InputError>(bytes_[id].empty(), "two tokens have the id {}", id);
      bytes_[id] = bytes_spelled_by(token).value_or("");
      if (!token.empty()) ids_[token] = id;
    }
  }

  std::optional<int32_t> find(const std::string& token) const {
    if (const int32_t* const id = ids_.find(token)) return *id;
    const auto added = added_ids_.find(token);
    return added == added_ids_.end() ? std::nullopt : std::optional(added->second);
  }

  int32_t id_of(const std::string& token, std::string_view role) const {
    const std::optional<int32_t> id = find(token);
    if (!id) fail<InputError>("the {} {:.100?} is not in the vocabulary", role, token);
    return *id;
  }

  /// Like Hugging Face's library, this gives a new token the next free id, whichever one the file states.
  void add(const Json& entry) {
    const std::string& content = text_of(entry.at("content"));
    if (content.empty() || added_ids_.contains(content)) return;
    require_support(content.size() <= Tokenizer::kContextBytes, "an added token of more than {} bytes",
                    Tokenizer::kContextBytes);
    added_bytes_ += content.size();
    require_support(added_bytes_ <= kMostAddedBytes, "a total of more than {} bytes of added tokens",
                    kMostAddedBytes);
    const int32_t id = added_ids_[content] = find(content).value_or(next_id_);
    next_id_ += id == next_id_ ? 1 : 0;
    added_.push_back({.content = content,
                      .id = id,
                      .is_single_word = entry.value("single_word", false),
                      .strips_left = entry.value("lstrip", false),
                      .strips_right = entry.value("rstrip", false),
                      .is_normalised = entry.value("normalized", !entry.value("special", false))});
  }

  int64_t size() const { return std::max<int64_t>(std::ssize(bytes_), next_id_); }
  const std::vector<std::string>& bytes() const { return bytes_; }
  const std::vector<AddedToken>& added() const { return added_; }

 private:
  FlatMap<std::string_view, int32_t> ids_;
  std::vector<std::string> bytes_;
  std::map<std::string, int32_t> added_ids_;
  std::vector<AddedToken> added_;
  size_t added_bytes_ = 0;
  int32_t next_id_;
};

/// Written as "a b", or as ["a", "b"].
std::pair<std::string, std::string> halves_of(const Json& merge) {
  if (!merge.is_string()) return {text_of(merge.at(0)), text_of(merge.at(1))};
  const std::string& both = text_of(merge);
  const size_t space = both.find(' ');
  require<InputError>(space != std::string::npos, "the merge {:.100?} is not two tokens", both);
  return {both.substr(0, space), both.substr(space + 1)};
}

Bpe::Model read_model(const Json& json, const Vocabulary& vocabulary) {
  Bpe::Model model{.tokens = vocabulary.bytes(), .prefers_whole_words = json.value("ignore_merges", false)};
  const auto id_of = [&](const std::string& token) { return vocabulary.id_of(token, "merged token"); };
  for (const Json& merge : json.at("merges")) {
    const auto [left, right] = halves_of(merge);
    model.merges.push_back({id_of(left), id_of(right), id_of(left + right)});
  }
  const bool lacks_bytes = std::ranges::count(model.tokens, size_t{1}, &std::string::size) < 256;
  if (const Json& unknown = field(json, "unk_token"); lacks_bytes && !unknown.is_null()) {
    require_support(!json.value("fuse_unk", false), "BPE with fuse_unk");
    model.unknown = vocabulary.id_of(text_of(unknown), "unk_token");
  }
  return model;
}

/// What the post-processor puts before a text.
TokenIds read_opening(const Json& post_processor) {
  TokenIds opening;
  for (const Json& step : steps_of(post_processor, "processors")) {
    TokenIds tokens;
    if (type_of(step) == "TemplateProcessing") {
      for (const Json& item : step.at("single")) {
        if (item.contains("Sequence")) break;
        const Json& special = step.at("special_tokens").at(text_of(item.at("SpecialToken").at("id")));
        std::ranges::transform(special.at("ids"), std::back_inserter(tokens), checked_id);
        if (tokens.size() > kLongestOpening) break;
      }
    } else if (type_of(step) == "RobertaProcessing") {
      tokens = {checked_id(step.at("cls").at(1))};
    } else {
      require_support(type_of(step) == "ByteLevel", "the post_processor {}", type_of(step));
    }
    opening.insert(opening.begin(), tokens.begin(), tokens.end());
    require_support(opening.size() <= kLongestOpening, "an opening of more than {} tokens", kLongestOpening);
  }
  return opening;
}

/// The settings that Transformers keeps beside a tokenizer.json.
Json read_settings(const Path& file) {
  Json settings = Json::object();
  if (file.filename() != kFileName) return settings;
  for (const char* const name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const Path beside = file.parent_path() / name;
    if (is_taken(beside)) settings.update(read_json_object(beside));
  }
  return settings;
}

/// Those of the file, and then any more that its settings list by id.
void read_added_tokens(const Json& json, const Json& settings, Vocabulary& vocabulary) {
  for (const Json& entry : field(json, "added_tokens")) vocabulary.add(entry);
  std::map<std::pair<size_t, std::string>, const Json*> in_order;  // of two numbers, the shorter is less
  for (const auto& [id, entry] : field(settings, "added_tokens_decoder").items()) {
    in_order[{id.size(), id}] = &entry;
  }
  for (const auto& [id, entry] : in_order) vocabulary.add(*entry);
}

std::optional<int32_t> read_end_of_text(const Json& settings, const Vocabulary& vocabulary) {
  if (const Json& named = field(settings, "eos_token"); !named.is_null()) {
    return vocabulary.id_of(text_of(named.is_object() ? named.at("content") : named), "eos_token");
  }
  for (const char* const usual : kUsualEndsOfText) {
    if (const std::optional<int32_t> id = vocabulary.find(usual)) return id;
  }
  return std::nullopt;
}

std::shared_ptr<const Tokenizer> make_tokenizer(const Path& file, const Json& json, const Json& settings) {
  const Json& model = json.at("model");
  check_model_kind(model);
  std::vector<SplitStage> stages = read_stages(field(json, "pre_tokenizer"));
  const bool composes = read_composes(field(json, "normalizer"));
  Vocabulary vocabulary(model.at("vocab"));
  Bpe::Model bpe = read_model(model, vocabulary);
  read_added_tokens(json, settings, vocabulary);
  Tokenizer::Info info{.file = file,
                       .vocab_size = vocabulary.size(),
                       .opening = read_opening(field(json, "post_processor")),
                       .end_of_text = read_end_of_text(settings, vocabulary)};
  for (const int32_t id : info.opening) {
    require<InputError>(id < info.vocab_size, "the post_processor's token {} is not in the vocabulary", id);
  }
  return std::make_shared<BpeTokenizer>(std::move(info),
                                        Splitter(vocabulary.added(), composes, std::move(stages)),
                                        std::move(bpe), vocabulary.added());
}

}  // namespace

std::shared_ptr<const Tokenizer> read_tokenizer(const Path& file_or_folder) {
  std::error_code unreachable;
  const bool is_folder = is_directory(file_or_folder, unreachable);
  const Path file = is_folder ? file_or_folder / kFileName : file_or_folder;
  require<InputError>(!is_folder || exists(file, unreachable), "{} has no {}. {}", file_or_folder.string(),
                      kFileName, kAdvice);
  require<InputError>(file.extension() != ".model",
                      "{}: SentencePiece and tiktoken files are not supported. {}", file.string(), kAdvice);
  const Json json = read_json_object(file), settings = read_settings(file);
  try {
    return make_tokenizer(file, json, settings);
  } catch (const InputError& error) {
    fail<InputError>("{}: {}. {}", file.string(), error.what(), kAdvice);
  } catch (const Json::exception& error) {
    fail<InputError>("{} is not a well-formed tokenizer: {}", file.string(), reason_of(error));
  }
}

}  // namespace sherd
