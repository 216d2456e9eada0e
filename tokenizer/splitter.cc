#include "tokenizer/splitter.h"

#include "tokenizer/unicode.h"

namespace sherd {
namespace {

std::vector<AddedToken> select(std::vector<AddedToken> tokens, bool is_normalised, bool composes) {
  std::erase_if(tokens, [&](const AddedToken& token) { return token.is_normalised != is_normalised; });
  if (is_normalised && composes) {
    for (AddedToken& token : tokens) token.content = composed(token.content);
  }
  return tokens;
}

void split_words(std::string_view text, std::span<const SplitStage> stages, const WordsVisitor& visit) {
  const SplitStage& stage = stages.front();
  const std::span<const SplitStage> later = stages.subspan(1);
  std::string spaced;
  if (stage.adds_space && !text.starts_with(' ')) text = spaced.append(" ").append(text);
  const WordsVisitor split_further = [&later, &visit](const Words& words) {
    for (const std::string_view part : words.parts) split_words(part, later, visit);
  };
  const WordsVisitor& pass_on = later.empty() ? visit : split_further;
  if (stage.pattern) {
    stage.pattern->split(text, !stage.keeps_only_matches, pass_on);
  } else {
    pass_on({text, std::span(&text, 1)});
  }
}

}  // namespace

Splitter::Splitter(const std::vector<AddedToken>& added, bool composes, std::vector<SplitStage> stages)
    : raw_tokens_(select(added, false, composes)),
      normalised_tokens_(select(added, true, composes)),
      composes_(composes),
      stages_(std::move(stages)) {
  // A last stage that changes nothing would still take the words one by one.
  if (stages_.size() > 1 && !stages_.back().pattern && !stages_.back().adds_space) stages_.pop_back();
}

void Splitter::split(std::string_view text, const std::function<void(int32_t)>& visit_token,
                     const WordsVisitor& visit_words) const {
  const PieceVisitor split_normalised = [&](const Piece& piece) {
    piece.token ? visit_token(*piece.token) : split_words(piece.text, stages_, visit_words);
  };
  raw_tokens_.split(text, [&](const Piece& piece) {
    if (piece.token) {
      visit_token(*piece.token);
    } else if (composes_) {
      normalised_tokens_.split(composed(piece.text), split_normalised);
    } else {
      normalised_tokens_.split(piece.text, split_normalised);
    }
  });
}

}  // namespace sherd
