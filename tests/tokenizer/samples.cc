#include "tests/tokenizer/samples.h"

#include "tests/support/testing.h"

namespace sherd::test {
namespace {

/// GPT-2's visible spelling of bytes.
std::string spelled(std::string_view bytes) {
  std::string text;
  for (const uint8_t byte : bytes) {
    int code = byte;
    if (byte <= 32) code += 256;
    if (byte >= 127 && byte <= 160) code += 162;
    if (byte == 173) code = 323;
    if (code >= 128) text += static_cast<char>(0xC0 | code >> 6);
    text += static_cast<char>(code >= 128 ? 0x80 | (code & 63) : code);
  }
  return text;
}

Json pre_tokenizer_of(Style style) {
  Json byte_level{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}};
  if (style == Style::gpt2) return byte_level;
  Json first{{"type", "Digits"}, {"individual_digits", true}};
  if (style != Style::smollm) {
    const std::string words =
        style == Style::mistral
            ? R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
              R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
            : R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+)";
    const std::string pattern = words + (style == Style::llama3 ? R"(|\p{N}{1,3})" : R"(|\p{N})") +
                                R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
    first = {
        {"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}};
    byte_level["use_regex"] = false;
  }
  return {{"type", "Sequence"}, {"pretokenizers", {first, byte_level}}};
}

}  // namespace

Merges sample_merges() {
  return {{"a", "b"}, {"b", "c"},  {"a", "a"},  {" ", "ab"}, {" ", " "},   {"\n", "\n"},     {".", "\n"},
          {"1", "2"}, {"12", "3"}, {"3", "4"},  {" ", "1"},  {"'", "s"},   {"'", "S"},       {"ab", "c"},
          {"c", " "}, {"\n", "a"}, {" ", "\n"}, {"c", "A"},  {"aa", "aa"}, {"\xC3", "\xA9"}, {" ", "\xE1"}};
}

Json tokenizer_json(Style style, const Merges& merges) {
  Json json = Json::parse(R"({"model": {"type": "BPE", "merges": []}, "normalizer": null})");
  Json& vocab = json["model"]["vocab"];
  const auto add = [&](const std::string& token) { vocab.emplace(token, vocab.size()); };
  for (int byte = 0; byte < 256; ++byte) add(spelled(std::string(1, static_cast<char>(byte))));
  for (const char* const token : {"<|endoftext|>", "<s>"}) {
    add(token);
    json["added_tokens"].push_back({{"id", vocab[token]}, {"content", token}, {"special", true}});
  }
  for (const auto& [left, right] : merges) {
    add(spelled(left + right));
    json["model"]["merges"].push_back(style == Style::gpt2 ? Json(spelled(left) + " " + spelled(right))
                                                           : Json::array({spelled(left), spelled(right)}));
  }
  json["pre_tokenizer"] = pre_tokenizer_of(style);
  if (style == Style::qwen) json["normalizer"] = {{"type", "NFC"}};
  if (style == Style::llama3 || style == Style::mistral) {
    json["model"]["ignore_merges"] = true;
    json["post_processor"] = Json::parse(R"({"type": "Sequence", "processors": [{"type": "ByteLevel"},
      {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
       "special_tokens": {"<s>": {"ids": [257]}}}]})");
  }
  return json;
}

std::shared_ptr<const Tokenizer> load(const Json& json) {
  return read_tokenizer(TempFolder().write("tokenizer.json", json.dump()));
}

std::string random_text(std::mt19937& random, int fragments) {
  static constexpr std::array kFragments{
      "a", "ab",  "c",      "A",       " ",  " ",   "  ",     "\n",     "\n",     "\t",     ".",         "'s",
      "1", "234", "\u00E9", "e\u0301", "<s", "<s>", "\u4E2D", "\u00A0", "\u3000", "\u0301", "\U0001F642"};
  std::string text;
  for (int i = 0; i < fragments; ++i) text += kFragments[random() % kFragments.size()];
  return text;
}

}  // namespace sherd::test
