#pragma once

#include <random>

#include "runtime/json.h"
#include "tokenizer/tokenizer.h"

// Small tokenizer files with the pipelines of published ones.
namespace sherd::test {

enum class Style : uint8_t { gpt2, smollm, llama3, qwen, mistral };
inline constexpr std::array kStyles{Style::gpt2, Style::smollm, Style::llama3, Style::qwen, Style::mistral};

/// Byte b is token b. Then come <|endoftext|>, <s>, and the results of the merges.
constexpr int32_t kEnd = 256, kBegin = 257;

using Merges = std::vector<std::pair<std::string, std::string>>;

/// Joins letters, digits, spaces and line ends across the edges of words, so a wrong split shows.
Merges sample_merges();
Json tokenizer_json(Style style, const Merges& merges = sample_merges());
std::shared_ptr<const Tokenizer> load(const Json& json);

inline std::mt19937 seeded(uint32_t seed) { return std::mt19937(seed); }

/// Letters, digits, all kinds of white space, other scripts and added tokens, in a random order.
std::string random_text(std::mt19937& random, int fragments);

}  // namespace sherd::test
