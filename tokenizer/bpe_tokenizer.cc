#include "tokenizer/bpe_tokenizer.h"

#include <variant>

#include "runtime/error.h"
#include "tokenizer/unicode.h"

namespace sherd {
namespace {

void require_utf8(std::string_view text) {
  const size_t valid = valid_utf8_length(text);
  require<InputError>(valid == text.size(), "the text to tokenize is not UTF-8, at byte {}", valid);
}

}  // namespace

BpeTokenizer::BpeTokenizer(Info info, Splitter splitter, Bpe::Model model,
                           const std::vector<AddedToken>& added)
    : Tokenizer(std::move(info)), splitter_(std::move(splitter)), bpe_(std::move(model)) {
  for (const AddedToken& token : added) added_contents_[token.id] = token.content;
}

TokenIds BpeTokenizer::encode(std::string_view text) const {
  require_utf8(text);
  std::list<WordCache> borrowed;
  if (const std::scoped_lock lock(mutex_); !idle_caches_.empty())
    borrowed.splice(borrowed.begin(), idle_caches_, idle_caches_.begin());
  WordCache& cache = borrowed.empty() ? borrowed.emplace_back(bpe_) : borrowed.front();

  TokenIds tokens;
  tokens.reserve(text.size() / 2);
  splitter_.split(
      text, [&](int32_t token) { tokens.push_back(token); },
      [&](const Words& words) { cache.encode(words, tokens); });
  const std::scoped_lock lock(mutex_);
  idle_caches_.splice(idle_caches_.begin(), borrowed);
  return tokens;
}

std::string BpeTokenizer::decode(std::span<const int32_t> tokens) const {
  std::string text;
  for (const int32_t token : tokens) {
    if (const auto added = added_contents_.find(token); added != added_contents_.end()) {
      text += added->second;
    } else if (token >= 0 && token < std::ssize(bpe_.tokens())) {
      text += bpe_.tokens()[token];
    }
  }
  return text;
}

bool BpeTokenizer::splits_between(std::string_view before, std::string_view after) const {
  const auto pieces_of = [&](std::initializer_list<std::string_view> texts) {
    std::vector<std::variant<int32_t, std::string>> pieces;
    for (const std::string_view text : texts) {
      require_utf8(text);
      splitter_.split(
          text, [&](int32_t token) { pieces.emplace_back(token); },
          [&](const Words& words) {
            for (const std::string_view word : words.parts) pieces.emplace_back(std::string(word));
          });
    }
    return pieces;
  };
  return pieces_of({before, after}) == pieces_of({std::string(before).append(after)});
}

}  // namespace sherd
