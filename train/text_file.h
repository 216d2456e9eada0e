#pragma once

#include <functional>
#include <optional>

#include "runtime/arithmetic.h"
#include "runtime/file.h"
#include "tokenizer/tokenizer.h"

namespace sherd {

/// A line of JSON Lines, or a stretch of a plain text file.
struct Passage {
  /// Where it begins in its file.
  int64_t offset = 0;
  /// False for all but the first stretch of a plain file.
  bool begins_document = true;
  /// With a prompt, `text` is its completion.
  std::optional<std::string> prompt;
  std::string text;
};

/// A file of plain text or of JSON Lines, which can be read in parts that do not depend on each other.
/// A byte-order mark is dropped, and CRLF and CR are line feeds.
class TextFile {
 public:
  TextFile(const Path& path, const Tokenizer& tokenizer);

  int64_t size() const { return std::ssize(text_); }
  bool is_json_lines() const { return is_json_lines_; }

  /// Visits the passages that begin among these bytes. Any ranges that make up the file give its tokens once.
  /// Blank lines and empty texts are passed over. Anything broken is an `InputError` that names its line.
  void read(Range bytes, const std::function<void(Passage)>& visit) const;
  std::optional<Passage> first_passage() const;

  /// The file and the line, for an error.
  std::string place_of(int64_t offset) const;

 private:
  std::string_view view(Range range) const { return text_.substr(range.begin, range.size()); }
  /// The first offset in the range where a passage may begin, or else its end.
  int64_t first_boundary(Range range) const;
  bool is_boundary(int64_t offset) const;
  bool keeps_tokens_if_cut_at(int64_t offset) const;
  void check_encoding(Range range) const;
  std::optional<Passage> passage_at(Range range) const;

  Path path_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<const std::byte> mapping_;
  std::string_view text_;
  bool is_json_lines_;
};

}  // namespace sherd
