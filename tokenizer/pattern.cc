#include "tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <string>
#include <utility>

#include "runtime/error.h"

namespace sherd {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

bool is_alphanumeric(char character) { return std::isalnum(static_cast<unsigned char>(character)) != 0; }

/// Rewrites an expression for PCRE2, and refuses whatever the two libraries are not known to read alike.
class Translator {
 public:
  explicit Translator(std::string_view expression) : expression_(expression), rest_(expression) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (rest_.starts_with('\\')) {
        translate_escape();
      } else if (is_in_class_) {
        refuse_any_of({"[", "&&"});
        is_in_class_ = !rest_.starts_with(']');
        copy(1);
      } else {
        refuse_any_of({"}+", "(*", "(?m", "(?x", "(?im", "(?ix", "(?i)", "[]", "[^]"});
        is_in_class_ = rest_.starts_with('[');
        copy(1);
      }
    }
    return result_;
  }

 private:
  void translate_escape() {
    const char letter = rest_.size() > 1 ? rest_[1] : '\\';
    if (letter == 's' || letter == 'S') {
      // PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space.
      result_ += letter == 's' ? "\\p{White_Space}" : "\\P{White_Space}";
      rest_.remove_prefix(2);
    } else if (letter == 'p' || letter == 'P') {
      // For a script, PCRE2 would add the characters that it shares with others.
      const size_t end = rest_.find('}');
      const std::string_view name = rest_.substr(2, end - 2);
      if (end == std::string_view::npos || !name.starts_with('{')) refuse(rest_.substr(0, 2));
      const bool is_category = name.size() <= 3;
      result_ += fmt::format("\\{}{{{}{}}}", letter, is_category ? "" : "sc:", name.substr(1));
      rest_.remove_prefix(end + 1);
    } else if (!is_alphanumeric(letter) ||
               std::string_view("dDfnrt").find(letter) != std::string_view::npos) {
      copy(2);
    } else {
      refuse(rest_.substr(0, 2));
    }
  }

  void copy(size_t count) {
    result_ += rest_.substr(0, count);
    rest_.remove_prefix(std::min(count, rest_.size()));
  }

  void refuse_any_of(std::initializer_list<std::string_view> constructs) const {
    for (const std::string_view construct : constructs) {
      if (rest_.starts_with(construct)) refuse(construct);
    }
  }

  [[noreturn]] void refuse(std::string_view construct) const {
    fail<InputError>("{} in the pattern {:.300} is not supported", construct, expression_);
  }

  std::string_view expression_, rest_;
  std::string result_;
  bool is_in_class_ = false;
};

}  // namespace

struct Pattern::Compiled {
  Owned<pcre2_code> code;
};

Pattern::Pattern(std::string_view expression) : scanner_(scanner_for(expression)) {
  const std::string translated = Translator(expression).translate();
  int error = 0;
  size_t offset = 0;
  Compiled compiled{{pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
                     pcre2_code_free}};
  require<InputError>(compiled.code != nullptr, "the pattern {:.300} is not supported: {}", expression,
                      describe(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(compiled.code.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  require<InputError>(matches_empty == 0,
                      "the pattern {:.300} can match an empty text, which is not supported", expression);
  pcre2_jit_compile(compiled.code.get(), PCRE2_JIT_COMPLETE);  // where this fails, PCRE2 interprets
  compiled_ = std::make_shared<Compiled>(std::move(compiled));
}

Pattern Pattern::literal(std::string_view text) {
  std::string expression;
  for (const char character : text) {
    if (std::ispunct(static_cast<unsigned char>(character)) != 0) expression += '\\';
    expression += character;
  }
  return Pattern(expression);
}

void Pattern::split(std::string_view text, bool keeps_gaps, const WordsVisitor& visit) const {
  std::array<std::string_view, Words::kMost> parts;
  size_t count = 0;
  const auto flush = [&] {
    if (count > 0) visit({text, std::span(parts).first(std::exchange(count, 0))});
  };
  if (scanner_ != nullptr && keeps_gaps) {
    for (std::string_view rest = text; !rest.empty(); flush()) count = scanner_(rest, parts);
    return;
  }
  match(text, [&](std::string_view part, bool is_match) {
    if (is_match || keeps_gaps) parts[count++] = part;
    if (count == parts.size()) flush();
  });
  flush();
}

void Pattern::match(std::string_view text, const std::function<void(std::string_view, bool)>& visit) const {
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  // A long run of spaces may rightly take many steps, but a pattern that runs away must be stopped.
  const Owned<pcre2_match_context> context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(context.get(), std::min<size_t>(1'000'000 + 64 * text.size(), UINT32_MAX));
  const size_t* const bounds = pcre2_get_ovector_pointer(match.get());
  for (size_t done = 0; done < text.size(); done = bounds[1]) {
    const int status = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), done, PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) {
      visit(text.substr(done), false);
      return;
    }
    if (status < 0) fail<InputError>("the tokenizer's pattern cannot split the text: {}", describe(status));
    if (bounds[0] > done) visit(text.substr(done, bounds[0] - done), false);
    visit(text.substr(bounds[0], bounds[1] - bounds[0]), true);
  }
}

bool Pattern::is_in(std::string_view text) const {
  bool is_found = false;
  split(text, /*keeps_gaps=*/false, [&](const Words& /*matches*/) { is_found = true; });
  return is_found;
}

}  // namespace sherd
