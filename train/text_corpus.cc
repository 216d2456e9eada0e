#include "train/text_corpus.h"

#include <algorithm>

#include "runtime/error.h"
#include "train/tokens.h"

namespace sherd {
namespace {

void append(TokenIds& tokens, const TokenIds& more) { tokens.insert(tokens.end(), more.begin(), more.end()); }

}  // namespace

TextCorpus::TextCorpus(const std::vector<Path>& files, const Tokenizer& tokenizer, int64_t longest_record)
    : tokenizer_(tokenizer), longest_record_(longest_record), separator_(tokenizer.info().opening) {
  const Tokenizer::Info& info = tokenizer.info();
  if (info.end_of_text) separator_.insert(separator_.begin(), *info.end_of_text);
  for (const Path& path : files) {
    files_.push_back({path, Range{0, InputFile(path).size()}.shifted(size())});
    if (!first_place_.empty()) continue;
    const TextFile file(path, tokenizer);
    if (const std::optional<Passage> first = file.first_passage()) {
      first_offset_ = files_.back().bytes.begin + first->offset;
      first_place_ = file.place_of(first->offset);
      has_prompts_ = first->prompt.has_value();
    }
  }
  require<InputError>(!has_prompts_ || info.end_of_text,
                      "{} has no end-of-text token to close a completion with. Name one as eos_token in a "
                      "tokenizer_config.json beside it",
                      info.file.string());
}

int64_t TextCorpus::token_bytes() const { return token_bytes_for(tokenizer_.info().vocab_size); }

Encoded TextCorpus::encode(Range bytes) const {
  Encoded encoded;
  encoded.tokens.reserve(bytes.size() *
                         token_bytes());  // seldom outgrown, and costs nothing until it is used
  const auto keep = [&](std::span<const int32_t> tokens) {
    pack_tokens(tokens, token_bytes(), encoded.tokens);
  };
  auto entry = std::ranges::upper_bound(files_, bytes.begin, {}, [](const File& f) { return f.bytes.end; });
  for (; entry != files_.end() && entry->bytes.begin < bytes.end; ++entry) {
    const TextFile file(entry->path, tokenizer_);
    // Plain files that are read as bytes are simply joined.
    const bool separates = file.is_json_lines() || !tokenizer_.is_bytes();
    file.read(entry->bytes.overlap(bytes).shifted(-entry->bytes.begin), [&](const Passage& passage) {
      check_kind(file, passage);
      if (passage.prompt) {
        TokenIds tokens;
        encoded.records.push_back(append_record(*passage.prompt, passage.text, tokens));
        keep(tokens);
        return;
      }
      const bool is_first = entry->bytes.begin + passage.offset == first_offset_;
      if (separates && passage.begins_document && !is_first) keep(separator_);
      keep(tokenizer_.encode(passage.text));
    });
  }
  return encoded;
}

void TextCorpus::check_kind(const TextFile& file, const Passage& passage) const {
  if (passage.prompt.has_value() == has_prompts_) return;
  const auto kind = [](bool has_prompt) { return has_prompt ? "a prompt and its completion" : "just text"; };
  fail<InputError>("{} has {}, but {} has {}, and the two cannot be mixed", file.place_of(passage.offset),
                   kind(!has_prompts_), first_place_, kind(has_prompts_));
}

Encoded::RecordSize TextCorpus::append_record(std::string_view prompt, std::string_view completion,
                                              TokenIds& tokens) const {
  // The two are encoded apart, since in generation the prompt stands alone.
  TokenIds record = tokenizer_.encode_prompt(prompt);
  const int64_t prompt_size = std::ssize(record);
  if (prompt_size >= longest_record_) return {};
  append(record, tokenizer_.encode(completion));
  record.push_back(separator_.front());  // the end of text
  const int64_t size = std::min(std::ssize(record), longest_record_);
  tokens.insert(tokens.end(), record.begin(), record.begin() + size);
  return {static_cast<int32_t>(size), static_cast<int32_t>(prompt_size), size < std::ssize(record)};
}

}  // namespace sherd
