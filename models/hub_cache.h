#pragma once

#include <string>

#include "runtime/file.h"

// The cache that Hugging Face's tools download into. sherd only reads it.
namespace sherd {

/// Whether this could be a model's name, such as "openai-community/gpt2", and is no path that exists.
bool is_hub_name(const std::string& text);

enum class HubNeed : uint8_t { model, tokenizer };

/// The cached folder of a model's main branch. If that lacks a file that is needed, throws an `InputError`
/// with the command that downloads it.
Path find_in_hub_cache(const std::string& name, HubNeed need);

}  // namespace sherd
