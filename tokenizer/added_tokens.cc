#include "tokenizer/added_tokens.h"

#include "tokenizer/pattern.h"
#include "tokenizer/unicode.h"

namespace sherd {
namespace {

uint64_t edge(uint64_t parent, uint8_t byte) { return (parent << 8 | byte) + 1; }

size_t total_bytes(const std::vector<AddedToken>& tokens) {
  size_t total = 0;
  for (const AddedToken& token : tokens) total += token.content.size();
  return total;
}

bool is_part_of_word(std::string_view character) {
  static const Pattern word(R"([\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc})"
                            "\u200C\u200D\u24B6-\u24E9\U0001F130-\U0001F149\U0001F150-\U0001F169"
                            "\U0001F170-\U0001F189]");  // the joiners, and letters in circles and squares
  return word.is_in(character);
}

bool is_space(std::string_view character) {
  static const Pattern space(R"(\s)");
  return space.is_in(character);
}

std::string_view without_last_spaces(std::string_view text) {
  while (is_space(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

std::string_view without_first_spaces(std::string_view text) {
  while (is_space(first_character(text))) text.remove_prefix(first_character(text).size());
  return text;
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens)
    : tokens_(std::move(tokens)), children_(total_bytes(tokens_)) {
  int32_t nodes = 0;
  for (size_t place = 0; place < tokens_.size(); ++place) {
    Node root;
    Node* node = &root;
    for (const char byte : tokens_[place].content) {
      if (node == &root) first_bytes_.set(static_cast<uint8_t>(byte));
      node = &children_[edge(node->index, byte)];
      if (node->index == 0) node->index = ++nodes;
    }
    node->token = place;
  }
  begin_alike_ = first_bytes_.count() == 1;
}

size_t AddedTokenFinder::next_candidate(std::string_view text, size_t at) const {
  if (tokens_.empty()) return text.size();
  if (begin_alike_) return text.find(tokens_.front().content.front(), at);  // many bytes at a time
  while (at < text.size() && !first_bytes_[static_cast<uint8_t>(text[at])]) ++at;
  return at;
}

const AddedToken* AddedTokenFinder::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  int32_t index = 0;
  for (const char byte : text) {
    const Node* const node = children_.find(edge(index, byte));
    if (node == nullptr) break;
    if (node->token) longest = &tokens_[*node->token];
    index = node->index;
  }
  return longest;
}

void AddedTokenFinder::split(std::string_view text, const PieceVisitor& visit) const {
  size_t done = 0;
  for (size_t at = next_candidate(text, 0); at < text.size(); at = next_candidate(text, at)) {
    const AddedToken* const token = longest_at_start(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(0, at), after = text.substr(at + token->content.size());
    at += token->content.size();
    if (token->is_single_word &&
        (is_part_of_word(last_character(before)) || is_part_of_word(first_character(after)))) {
      continue;
    }
    std::string_view between = before.substr(std::min(done, before.size()));
    if (token->strips_left) between = without_last_spaces(between);
    if (!between.empty()) visit({between});
    visit({.token = token->id});
    done = text.size() - (token->strips_right ? without_first_spaces(after) : after).size();
  }
  if (done < text.size()) visit({text.substr(done)});
}

}  // namespace sherd
