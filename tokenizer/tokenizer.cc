#include "tokenizer/tokenizer.h"

namespace sherd {
namespace {

class ByteTokenizer : public Tokenizer {
 public:
  ByteTokenizer() : Tokenizer({.vocab_size = 256, .end_of_text = 0}) {}

  TokenIds encode(std::string_view text) const override {
    const std::span bytes(reinterpret_cast<const uint8_t*>(text.data()), text.size());
    return {bytes.begin(), bytes.end()};
  }

  std::string decode(std::span<const int32_t> tokens) const override {
    std::string text;
    for (const int32_t token : tokens) {
      if (token >= 0 && token < info().vocab_size) text += static_cast<char>(token);
    }
    return text;
  }

  bool splits_between(std::string_view /*before*/, std::string_view /*after*/) const override { return true; }
};

}  // namespace

TokenIds Tokenizer::encode_prompt(std::string_view text) const {
  TokenIds tokens = encode(text);
  tokens.insert(tokens.begin(), info_.opening.begin(), info_.opening.end());
  if (tokens.empty() && info_.end_of_text) tokens.push_back(*info_.end_of_text);
  return tokens;
}

std::shared_ptr<const Tokenizer> byte_tokenizer() { return std::make_shared<ByteTokenizer>(); }

}  // namespace sherd
