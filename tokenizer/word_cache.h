#pragma once

#include <array>
#include <memory>

#include "tokenizer/bpe.h"
#include "tokenizer/pattern.h"

namespace sherd {

/// Encodes words for one thread, and remembers the tokens of recent short ones. Most words have been seen
/// before, and then cost one line of the processor's cache.
class WordCache {
 public:
  explicit WordCache(const Bpe& bpe);

  /// Appends the tokens of the words.
  void encode(const Words& words, TokenIds& tokens);

 private:
  static constexpr int kIndexBits = 16;

  /// A word's bytes, then zeros, and in the last byte its size.
  using Key = std::array<uint64_t, 3>;
  struct alignas(64) Entry {
    Key key;
    uint32_t count;
    std::array<int32_t, 9> tokens;
  };

  /// In huge pages, since look-ups land anywhere in it.
  struct alignas(2 << 20) Table {
    std::array<Entry, size_t{1} << kIndexBits> entries;
  };

  /// `readable` bytes may be read from the word's start.
  static Key key_of(std::string_view word, size_t readable);
  /// Appends the tokens of a word that is not in its own entry, and returns their end.
  int32_t* encode_rarer(std::string_view word, const Key& key, size_t place, int32_t* end);

  const Bpe& bpe_;
  std::unique_ptr<Table> table_;
  /// The keys of the words in hand, and the places of their entries.
  std::array<std::pair<Key, size_t>, Words::kMost> keys_;
  Bpe::Scratch scratch_;
  /// The tokens of the words in hand, with room to spare.
  TokenIds buffer_;
};

}  // namespace sherd
