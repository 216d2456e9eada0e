#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace sherd {

constexpr bool is_ascii(char byte) { return (byte & 0x80) == 0; }
constexpr bool is_line_end(char byte) { return byte == '\n' || byte == '\r'; }
constexpr bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

/// For looking at several bytes at once. The first is the lowest.
inline uint64_t eight_bytes(const char* first) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t bytes = 0;
  std::memcpy(&bytes, first, sizeof bytes);
  return bytes;
}
constexpr uint64_t kEachByte = 0x0101010101010101, kHighBits = 0x80 * kEachByte;

/// How many bytes at the start of `text` are UTF-8.
size_t valid_utf8_length(std::string_view text);
inline bool is_utf8(std::string_view text) { return valid_utf8_length(text) == text.size(); }

// The rest take UTF-8.

/// Empty for an empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

/// \p{L}, \p{N}, \s, and all the rest.
enum class CharacterKind : uint8_t { none, letter, number, space, symbol };
struct Character {
  CharacterKind kind = CharacterKind::none;
  uint32_t size = 0;
};
/// Of the first character of a text that has one.
Character classify_first(std::string_view text);

/// Unicode's normal form C.
std::string composed(std::string_view text);

/// A byte-level vocabulary spells each byte as a visible character, such as Ġ for a space. Returns the bytes,
/// or nothing if some character stands for none.
std::optional<std::string> bytes_spelled_by(std::string_view token);

}  // namespace sherd
