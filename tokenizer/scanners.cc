#include "tokenizer/scanners.h"

#include <array>
#include <bit>
#include <string>

#include "tokenizer/unicode.h"

namespace sherd {
namespace {

using enum CharacterKind;

constexpr auto kAsciiKinds = [] {
  std::array<CharacterKind, 128> kinds{};
  kinds.fill(symbol);
  for (int code = 'a'; code <= 'z'; ++code) kinds[code] = kinds[code - 'a' + 'A'] = letter;
  for (int code = '0'; code <= '9'; ++code) kinds[code] = number;
  for (const uint8_t code : {' ', '\t', '\n', '\v', '\f', '\r'}) kinds[code] = space;
  return kinds;
}();

/// Past the end, it has no kind.
inline Character character_at(std::string_view text, size_t at) {
  if (at == text.size()) return {};
  return is_ascii(text[at]) ? Character{kAsciiKinds[text[at]], 1} : classify_first(text.substr(at));
}

/// The high bit of each ASCII byte says whether it is in a range.
constexpr uint64_t among(uint64_t bytes, uint8_t first, uint8_t last) {
  bytes &= ~kHighBits;
  return (bytes + (0x80 - first) * kEachByte) & ~(bytes + (0x7F - last) * kEachByte);
}

/// How many of eight bytes, from the first on, are ASCII letters. Unlike a loop, it has no branch that the
/// processor would guess wrong in most words.
size_t leading_letters(uint64_t bytes) {
  return std::countr_zero((bytes | ~among(bytes | 0x20 * kEachByte, 'a', 'z')) & kHighBits) / 8;
}

inline size_t end_of_run(std::string_view text, size_t at, CharacterKind kind) {
  for (Character next = character_at(text, at); next.kind == kind; next = character_at(text, at))
    at += next.size;
  return at;
}

/// `'s|'t|'re|'ve|'m|'ll|'d`, or 0.
size_t contraction_size(std::string_view text, bool ignores_case) {
  constexpr std::string_view kLongS = "'\u017F";
  if (ignores_case && text.starts_with(kLongS)) return kLongS.size();
  const auto at = [&](size_t index) {
    return index < text.size() ? text[index] | (ignores_case ? 0x20 : 0) : 0;
  };
  const int first = at(1), second = at(2);
  if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
  return ((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l') ? 3 : 0;
}

/// `\s+(?!\S)|\s+`, for a run that ends at `end`: its last space goes with the next word.
size_t spaces_size(std::string_view text, size_t end) {
  const size_t last = last_character(text.substr(0, end)).size();
  return end < text.size() && end > last ? end - last : end;
}

/// ` ?\p{L}+`, for the commonest words: those of fewer than 16 ASCII letters. 0 for any other.
inline size_t plain_word_size(std::string_view text) {
  if (text.size() < 18) return 0;
  const size_t begin = text[0] == ' ' ? 1 : 0;
  size_t letters = leading_letters(eight_bytes(&text[begin]));
  if (letters == 8) letters += leading_letters(eight_bytes(&text[begin + 8]));
  return letters > 0 && letters < 16 && is_ascii(text[begin + letters]) ? begin + letters : 0;
}

// Each of these gives the size of the match at the start of a text, or else of the stretch before the first.

inline size_t scan_gpt2(std::string_view text) {
  if (const size_t size = plain_word_size(text)) return size;
  if (const size_t size = text[0] == '\'' ? contraction_size(text, false) : 0) return size;
  const size_t begin = text[0] == ' ' ? 1 : 0;
  const CharacterKind kind = character_at(text, begin).kind;
  if (kind == space || kind == none) return spaces_size(text, end_of_run(text, begin, space));
  return end_of_run(text, begin, kind);
}

template <int kMostDigits>
inline size_t scan_llama3(std::string_view text) {
  if (const size_t size = plain_word_size(text)) return size;
  if (const size_t size = text[0] == '\'' ? contraction_size(text, true) : 0) return size;
  const Character first = character_at(text, 0);
  size_t end = first.size;
  if (first.kind == number) {
    for (int digits = 1; digits < kMostDigits && character_at(text, end).kind == number; ++digits)
      end += character_at(text, end).size;
    return end;
  }
  const CharacterKind second = character_at(text, end).kind;
  if (first.kind == letter || (second == letter && !is_line_end(text[0])))
    return end_of_run(text, end, letter);
  if (first.kind == symbol || (second == symbol && text[0] == ' ')) {
    end = end_of_run(text, end, symbol);
    while (end < text.size() && is_line_end(text[end])) ++end;
    return end;
  }
  end = end_of_run(text, end, space);
  for (size_t lines = end; lines > 0; --lines) {
    if (is_line_end(text[lines - 1])) return lines;
  }
  return spaces_size(text, end);
}

size_t scan_digit(std::string_view text) {
  const auto may_have_digit = [](uint64_t bytes) {
    return ((bytes | among(bytes, '0', '9')) & kHighBits) != 0;
  };
  for (size_t at = 0;;) {
    while (at + 8 <= text.size() && !may_have_digit(eight_bytes(&text[at]))) at += 8;
    for (const size_t stop = at + 8; at < stop;) {
      const Character next = character_at(text, at);
      if (next.kind == number || next.kind == none) return at > 0 ? at : next.size;
      at += next.size;
    }
  }
}

template <size_t (*kScan)(std::string_view)>
[[gnu::flatten]] size_t scan_many(std::string_view& text, std::span<std::string_view> parts) {
  std::string_view rest = text;
  size_t count = 0;
  while (!rest.empty() && count < parts.size()) {
    const size_t size = kScan(rest);
    parts[count++] = {rest.begin(), size};
    rest.remove_prefix(size);
  }
  text = rest;
  return count;
}

/// Qwen's differs only in its digits.
std::string llama3_words(std::string_view digits) {
  return std::string(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)")
      .append(digits)
      .append(R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

}  // namespace

Scanner scanner_for(std::string_view expression) {
  if (expression == kGpt2Words) return scan_many<scan_gpt2>;
  if (expression == kOneDigit) return scan_many<scan_digit>;
  if (expression == llama3_words(kOneDigit)) return scan_many<scan_llama3<1>>;
  if (expression == llama3_words(R"(\p{N}{1,3})")) return scan_many<scan_llama3<3>>;
  return nullptr;
}

}  // namespace sherd
