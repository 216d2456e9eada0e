#pragma once

#include <array>

#include "tokenizer/flat_map.h"
#include "tokenizer/tokenizer.h"

namespace sherd {

/// Byte-pair encoding: a word begins as its bytes, and neighbours are merged in the order of a list.
class Bpe {
 public:
  struct Merge {
    int32_t left, right, result;
  };

  struct Model {
    /// The bytes of each token. Empty for one that no word can give.
    std::vector<std::string> tokens;
    std::vector<Merge> merges;
    /// Stands for a byte that has no token. Without it, such a byte is dropped.
    std::optional<int32_t> unknown;
    /// A word that is a token is not merged at all.
    bool prefers_whole_words = false;
  };

  /// Memory that one thread uses again from word to word.
  struct Scratch {
    TokenIds tokens;
    /// Of merging each token with the next.
    std::vector<uint32_t> ranks;
  };

  explicit Bpe(Model model);

  /// The tokens of a word, which last until the scratch is used again.
  std::span<const int32_t> encode(std::string_view word, Scratch& scratch) const;
  const std::vector<std::string>& tokens() const { return model_.tokens; }

 private:
  /// `kNoMerge` if the two are never merged.
  uint32_t rank_of(int32_t left, int32_t right) const;
  /// Searches all pairs for each merge.
  void merge_short(Scratch& scratch) const;
  /// Keeps the pairs in a heap, so that the time grows as n log n.
  void merge_long(Scratch& scratch) const;

  Model model_;
  /// Empty unless the model prefers whole words.
  FlatMap<std::string_view, int32_t> whole_words_;
  FlatMap<uint64_t, uint32_t> ranks_;
  /// By the hash of a pair. Most pairs are never merged, and this says so without a trip to memory.
  std::vector<bool> may_merge_;
  std::array<std::optional<int32_t>, 256> byte_tokens_;
  /// For each pair of bytes, the rank of their tokens. Half of all look-ups go to this smaller table.
  std::vector<uint32_t> byte_pair_ranks_;
};

}  // namespace sherd
