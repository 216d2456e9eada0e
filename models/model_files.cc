#include "models/model_files.h"

#include <algorithm>
#include <array>

namespace sherd {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostBytes = int64_t{100} << 20;
constexpr const char* kTokenizer = "tokenizer.json";
/// The same tokenizer in the forms that other programs read.
constexpr std::array kVocabularies{kTokenizer, "tokenizer.model", "vocab.json", "merges.txt"};
constexpr std::array kTokenizerSettings{"tokenizer_config.json", "special_tokens_map.json",
                                        "added_tokens.json", "chat_template.jinja", "chat_template.json"};
constexpr const char* kMoreTemplates = "additional_chat_templates";

std::string contents_of(const Path& path) { return InputFile(path).read_all(kMostBytes); }

}  // namespace

ModelFiles read_companions(const Path& folder, const Path& tokenizer) {
  ModelFiles files;
  const auto take = [&](const Path& from, const Path& name) {
    if (is_taken(from / name)) files[name.string()] = contents_of(from / name);
  };
  const auto take_tokenizer = [&](const Path& from) {
    for (const char* name : kVocabularies) take(from, name);
    for (const char* name : kTokenizerSettings) take(from, name);
    if (!fs::is_directory(from / kMoreTemplates)) return;
    for (const Path& path : fs::directory_iterator(from / kMoreTemplates)) {
      if (path.extension() == ".jinja") take(from, kMoreTemplates / path.filename());
    }
  };
  if (!folder.empty()) take(folder, kGenerationFile);
  if (!tokenizer.empty()) {
    files[kTokenizer] = contents_of(tokenizer);
    // Without this, Transformers would force the vocabulary into the kind of tokenizer that the model usually
    // has.
    files["tokenizer_config.json"] = "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n";
    if (tokenizer.filename() == kTokenizer) take_tokenizer(tokenizer.parent_path());
  } else if (!folder.empty()) {
    take_tokenizer(folder);
  }
  return files;
}

bool has_tokenizer(const Path& folder) {
  return std::ranges::any_of(kVocabularies, [&](const char* name) { return is_taken(folder / name); });
}

}  // namespace sherd
