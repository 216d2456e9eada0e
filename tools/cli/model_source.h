#pragma once

#include "models/export.h"
#include "models/language_model.h"
#include "tokenizer/tokenizer.h"
#include "tools/cli/flags.h"

namespace sherd {

/// What becomes a Hugging Face folder.
struct ModelExport {
  Module* model;
  TransformersClass kind;
  Config config;
  ModelFiles files;
};

/// Where a model comes from: --model and --tokenizer, resolved.
struct ModelSource {
  explicit ModelSource(const Flags& flags);

  /// That of --tokenizer, else the model's own, else plain bytes.
  std::shared_ptr<const Tokenizer> open_tokenizer() const;
  /// The tokenizer's end of text, and those that the model names unless they are another tokenizer's.
  TokenIds stop_tokens() const;
  ModelExport export_of(LanguageModel& model) const;
  /// Those of the config that may matter, with their values in JSON.
  std::map<std::string, std::string> config_fields() const;

  std::string description;
  Config config;
  /// The folder with its weights. Empty for fresh ones.
  Path weights;
  /// The file that --tokenizer stands for. Empty without that flag.
  Path tokenizer;

 private:
  ModelSource(const Flags& flags, const Path& model);

  bool knows_end_of_text() const;
  TokenIds stated_stop_tokens() const;

  mutable std::shared_ptr<const Tokenizer> opened_;
};

inline bool asks_for_images(const Flags& flags) { return flags.objective.value_or("lm") != "lm"; }

}  // namespace sherd
