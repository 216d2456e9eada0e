#pragma once

#include <span>
#include <string_view>

// The patterns of the common tokenizers as plain code, which is several times as fast as PCRE2.
namespace sherd {

/// What ByteLevel splits by.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kOneDigit = R"(\p{N})";

/// Takes matches, and the stretches between them, off the front of a UTF-8 text, until that is empty or
/// `parts` is full. Returns how many.
using Scanner = size_t (*)(std::string_view& text, std::span<std::string_view> parts);

/// Null for all but a few expressions.
Scanner scanner_for(std::string_view expression);

}  // namespace sherd
