#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "tokenizer/scanners.h"

namespace sherd {

/// Some parts of a text, in order. There is at least one, and none is empty.
struct Words {
  static constexpr size_t kMost = 64;

  std::string_view text;
  std::span<const std::string_view> parts;
};
using WordsVisitor = std::function<void(const Words&)>;

/// A regular expression as tokenizer.json writes them, which is for Oniguruma. It runs on PCRE2,
/// unless it has a `Scanner`.
class Pattern {
 public:
  /// An `InputError` if it is malformed, can match nothing at all, or would mean something else to PCRE2.
  explicit Pattern(std::string_view expression);
  static Pattern literal(std::string_view text);

  /// Visits the matches in a UTF-8 text, and if `keeps_gaps`, the stretches between them.
  void split(std::string_view text, bool keeps_gaps, const WordsVisitor& visit) const;
  bool is_in(std::string_view text) const;

 private:
  struct Compiled;

  void match(std::string_view text, const std::function<void(std::string_view, bool is_match)>& visit) const;

  Scanner scanner_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace sherd
