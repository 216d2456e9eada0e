#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <ranges>

#include "runtime/error.h"

namespace sherd {
namespace {

/// The first byte that is not ASCII, or the end.
const char* skip_ascii(const char* at, const char* end) {
  while (end - at >= 8 && (eight_bytes(at) & kHighBits) == 0) at += 8;
  while (at != end && is_ascii(*at)) ++at;
  return at;
}

const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

/// Takes the first character off a text that has one, and is UTF-8.
inline int32_t take_character(std::string_view& text) {
  const int size = std::max(1, std::countl_one(bytes_of(text)[0]));
  int32_t code = size == 1 ? text[0] : text[0] & 0x7F >> size;
  for (int at = 1; at < size; ++at) code = code << 6 | (text[at] & 0x3F);
  text.remove_prefix(size);
  return code;
}

/// True if normalising would surely change nothing: the text has no marks, and keeps to common blocks
/// (Latin to Arabic, punctuation, East Asian) in which nothing else is replaced or joined.
bool is_plainly_composed(std::string_view text) {
  while (!text.empty()) {
    const int32_t code = take_character(text);
    const utf8proc_property_t& property = *utf8proc_get_property(code);
    const bool is_mark =
        property.category >= UTF8PROC_CATEGORY_MN && property.category <= UTF8PROC_CATEGORY_ME;
    const bool is_common = code < 0x340 || (code >= 0x390 && code < 0x900) ||
                           (code >= 0x2010 && code < 0x2100) || (code >= 0x3000 && code < 0xD800) ||
                           (code >= 0xFF00 && code < 0x10000);
    if (is_mark || !is_common) return false;
  }
  return true;
}

void append_composed(std::string_view text, std::string& result) {
  if (is_plainly_composed(text)) {
    result += text;
    return;
  }
  uint8_t* mapped = nullptr;
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the options are flags
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  const ptrdiff_t size = utf8proc_map(bytes_of(text), std::ssize(text), &mapped, options);
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(mapped, std::free);
  require(size >= 0, "cannot normalise text: {}", utf8proc_errmsg(size));
  result.append(reinterpret_cast<const char*>(mapped), size);
}

/// The byte that each character stands for, or -1. Visible Latin-1 characters stand for themselves, and those
/// from U+0100 on for the other 68 bytes, in order.
constexpr auto kSpelledBytes = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[is_visible ? byte : next++] = byte;
  }
  return bytes;
}();

}  // namespace

size_t valid_utf8_length(std::string_view text) {
  const char* at = skip_ascii(text.begin(), text.end());
  for (int32_t code = 0; at != text.end();) {
    const ptrdiff_t size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(at), text.end() - at, &code);
    if (size < 0) break;
    at += size;
    if (at != text.end() && is_ascii(*at)) at = skip_ascii(at, text.end());
  }
  return at - text.begin();
}

std::string_view first_character(std::string_view text) {
  if (text.empty()) return text;
  return {text.begin(), std::find_if_not(text.begin() + 1, text.end(), continues_character)};
}

std::string_view last_character(std::string_view text) {
  if (text.empty()) return text;
  return {std::ranges::find_if_not(std::views::reverse(text), continues_character).base() - 1, text.end()};
}

Character classify_first(std::string_view text) {
  const size_t before = text.size();
  const int32_t code = take_character(text);
  const auto size = static_cast<uint32_t>(before - text.size());
  const utf8proc_category_t category = utf8proc_category(code);
  const auto is_among = [&](utf8proc_category_t first, utf8proc_category_t last) {
    return category >= first && category <= last;
  };
  if (is_among(UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO)) return {CharacterKind::letter, size};
  if (is_among(UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO)) return {CharacterKind::number, size};
  const bool is_space =
      is_among(UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP) || code == 0x85 || (code >= '\t' && code <= '\r');
  return {is_space ? CharacterKind::space : CharacterKind::symbol, size};
}

std::string composed(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  // ASCII joins nothing before it, so only runs of other characters can change, with the letter before each.
  for (const auto* done = text.begin(); done != text.end();) {
    const auto* begin = skip_ascii(done, text.end());
    const auto* const end = std::find_if(begin, text.end(), [](char byte) { return is_ascii(byte); });
    if (begin != done && begin != end) --begin;
    result.append(done, begin);
    if (begin != end) append_composed({begin, end}, result);
    done = end;
  }
  return result;
}

std::optional<std::string> bytes_spelled_by(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const auto code = static_cast<size_t>(take_character(token));
    if (code >= kSpelledBytes.size() || kSpelledBytes[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kSpelledBytes[code]);
  }
  return bytes;
}

}  // namespace sherd
