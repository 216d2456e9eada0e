#pragma once

#include <optional>

#include "tokenizer/tokenizer.h"
#include "train/tokens.h"

namespace sherd {

/// Prompts with their completions, each of which is one sequence.
struct Records {
  struct Record {
    /// Its place among the tokens: the prompt, the completion, and the end of text.
    int64_t first;
    int32_t size, prompt_size;
  };

  Record operator[](int64_t index) const;

  /// Holds a `Record` for each.
  InputFile table;
  int64_t count = 0;
  /// The most tokens that one has.
  int64_t longest = 0;
  /// How many lost their ends, and how many more were left out because their prompts left no room.
  int64_t truncated = 0, dropped = 0;
  /// Of where each begins, and where its prompt ends.
  uint64_t hash = 0;
};

/// What a language model is trained on, or scored on.
struct LanguageData {
  Tokens tokens;
  /// Without them, the tokens are one stream.
  std::optional<Records> records;
  /// What made the tokens, if they came from text.
  std::shared_ptr<const Tokenizer> tokenizer;
};

struct LanguageDataOptions {
  /// Called only if the data is text.
  std::function<std::shared_ptr<const Tokenizer>()> open_tokenizer = byte_tokenizer;
  /// The most tokens that a record keeps.
  int64_t longest_record = INT32_MAX;
  /// Where the tokens of text are kept. By default, the system's folder for temporary files.
  Path scratch_folder;
  /// If not empty, prompts and completions are refused, for this reason.
  std::string refusal_of_prompts;
};

/// Opens token files, or else tokenizes text and JSON Lines, on all threads of all ranks. Documents are
/// joined by the end of text and the tokenizer's opening. The result does not depend on the ranks.
/// Collective.
LanguageData open_language_data(Rank& rank, const std::vector<Path>& files_and_folders,
                                const LanguageDataOptions& options = {});

/// Checks all tokens against a vocabulary, and returns a text that differs between data that gives other
/// samples. Paths, file formats and ranks play no part in it. Collective.
std::string fingerprint_of(Rank& rank, const LanguageData& data, int64_t vocab_size);

}  // namespace sherd
