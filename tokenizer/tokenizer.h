#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/file.h"

namespace sherd {

using TokenIds = std::vector<int32_t>;

/// Turns text into tokens and back. It never changes, so any number of threads may use it at once.
class Tokenizer {
 public:
  struct Info {
    /// The tokenizer.json. Empty for plain bytes.
    Path file;
    /// One more than the largest token.
    int64_t vocab_size = 0;
    /// What stands before every prompt and document, such as Llama 3's <|begin_of_text|>.
    TokenIds opening;
    /// Closes a completion or a document.
    std::optional<int32_t> end_of_text;
  };

  /// The bytes that `splits_between` needs on each side, and the most that an added token may have.
  static constexpr size_t kContextBytes = 1024;

  virtual ~Tokenizer() = default;

  const Info& info() const { return info_; }
  bool is_bytes() const { return info_.file.empty(); }

  /// Just the tokens of the text, which must be UTF-8. Added tokens that are spelled out in it are found.
  virtual TokenIds encode(std::string_view text) const = 0;
  /// The opening, and then the tokens of the text. Training and generation both read a prompt so. If that is
  /// nothing, it is the end of text, so that the model has something to go on from.
  TokenIds encode_prompt(std::string_view text) const;
  /// The bytes that tokens stand for, which may end inside a character. An unknown token gives none.
  virtual std::string decode(std::span<const int32_t> tokens) const = 0;
  /// Whether the two give the same words apart as together, so that a long text may be cut between them.
  virtual bool splits_between(std::string_view before, std::string_view after) const = 0;

 protected:
  explicit Tokenizer(Info info) : info_(std::move(info)) {}

 private:
  Info info_;
};

/// Each byte is a token. Zero, which no text holds, is the end of text.
std::shared_ptr<const Tokenizer> byte_tokenizer();

/// Reads a Hugging Face tokenizer.json of byte-level BPE, or the one in a folder. Any other kind, and any
/// setting that is not supported, is an `InputError` that names it.
std::shared_ptr<const Tokenizer> read_tokenizer(const Path& file_or_folder);

}  // namespace sherd
