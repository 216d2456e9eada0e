#pragma once

#include <list>
#include <map>
#include <mutex>

#include "tokenizer/splitter.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/word_cache.h"

namespace sherd {

/// Splits a text into words, and encodes each by byte-level BPE.
class BpeTokenizer : public Tokenizer {
 public:
  BpeTokenizer(Info info, Splitter splitter, Bpe::Model model, const std::vector<AddedToken>& added);

  TokenIds encode(std::string_view text) const override;
  std::string decode(std::span<const int32_t> tokens) const override;
  bool splits_between(std::string_view before, std::string_view after) const override;

 private:
  Splitter splitter_;
  Bpe bpe_;
  std::map<int32_t, std::string> added_contents_;
  /// Each call of `encode` borrows one, so there come to be as many as there are threads.
  mutable std::list<WordCache> idle_caches_;
  mutable std::mutex mutex_;
};

}  // namespace sherd
