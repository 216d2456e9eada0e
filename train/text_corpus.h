#pragma once

#include "train/text_file.h"

namespace sherd {

/// The tokens of some part of a corpus.
struct Encoded {
  /// What is kept of a prompt and its completion. The size is 0 if that would have no target.
  struct RecordSize {
    int32_t size, prompt_size;
    bool is_truncated;
  };

  /// Packed as the corpus's `token_bytes` says.
  std::vector<std::byte> tokens;
  std::vector<RecordSize> records;
};

/// Files of text, seen as one run of bytes, of which any thread can tokenize any range.
class TextCorpus {
 public:
  TextCorpus(const std::vector<Path>& files, const Tokenizer& tokenizer, int64_t longest_record);

  int64_t size() const { return files_.empty() ? 0 : files_.back().bytes.end; }
  /// Whether it holds prompts and completions. It cannot hold documents too.
  bool has_prompts() const { return has_prompts_; }
  /// The file and the line where its first text stands.
  const std::string& first_place() const { return first_place_; }
  int64_t token_bytes() const;

  /// Consecutive ranges give consecutive tokens, the same wherever they are divided.
  Encoded encode(Range bytes) const;

 private:
  struct File {
    Path path;
    Range bytes;
  };

  void check_kind(const TextFile& file, const Passage& passage) const;
  Encoded::RecordSize append_record(std::string_view prompt, std::string_view completion,
                                    TokenIds& tokens) const;

  const Tokenizer& tokenizer_;
  int64_t longest_record_;
  std::vector<File> files_;
  /// What stands between two documents.
  TokenIds separator_;
  /// Of the first passage.
  int64_t first_offset_ = 0;
  std::string first_place_;
  bool has_prompts_ = false;
};

}  // namespace sherd
