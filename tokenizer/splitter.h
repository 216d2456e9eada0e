#pragma once

#include <span>

#include "tokenizer/added_tokens.h"
#include "tokenizer/pattern.h"

namespace sherd {

/// One pre-tokenizer, which splits each piece that the one before it left.
struct SplitStage {
  std::optional<Pattern> pattern;
  /// Text between the matches is dropped.
  bool keeps_only_matches = false;
  /// A piece that does not begin with a space is given one.
  bool adds_space = false;
};

/// Takes a text to its added tokens and its words. No merge reaches across those.
class Splitter {
 public:
  /// There is at least one stage.
  Splitter(const std::vector<AddedToken>& added, bool composes, std::vector<SplitStage> stages);

  void split(std::string_view text, const std::function<void(int32_t)>& visit_token,
             const WordsVisitor& visit_words) const;

 private:
  AddedTokenFinder raw_tokens_, normalised_tokens_;
  bool composes_;
  std::vector<SplitStage> stages_;
};

}  // namespace sherd
