#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/flat_map.h"

namespace sherd {

/// A token that is found in the text before it is split into words, such as <|endoftext|>.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  /// It is not found next to a letter, a digit or an underscore.
  bool is_single_word = false;
  /// It swallows the white space on that side.
  bool strips_left = false, strips_right = false;
  /// It is looked for after the text has been normalised.
  bool is_normalised = false;
};

/// Some text that is yet to be encoded, or an added token.
struct Piece {
  std::string_view text;
  std::optional<int32_t> token;
};
using PieceVisitor = std::function<void(const Piece&)>;

/// Finds added tokens: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  void split(std::string_view text, const PieceVisitor& visit) const;

 private:
  /// Of a trie, whose root is node 0.
  struct Node {
    int32_t index = 0;
    /// The place in `tokens_` of the one that ends here.
    std::optional<size_t> token;
  };

  /// The first place from `at` on where a token may begin, or else one that is past the text.
  size_t next_candidate(std::string_view text, size_t at) const;
  const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;
  FlatMap<uint64_t, Node> children_;
  std::bitset<256> first_bytes_;
  bool begin_alike_ = false;
};

}  // namespace sherd
