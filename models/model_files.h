#pragma once

#include <map>
#include <string>

#include "runtime/file.h"

// What a model folder holds beside its config and its weights.
namespace sherd {

/// The contents of small files, by their paths inside a model folder.
using ModelFiles = std::map<std::string, std::string>;

inline constexpr const char* kGenerationFile = "generation_config.json";

/// The generation, tokenizer and chat-template files of a model folder, which may be "". A `tokenizer` file
/// replaces the folder's own. If it is named tokenizer.json, it brings the files beside it.
ModelFiles read_companions(const Path& folder, const Path& tokenizer = {});

/// Whether a model folder has a tokenizer, so that its tokens are not plain bytes.
bool has_tokenizer(const Path& folder);

}  // namespace sherd
