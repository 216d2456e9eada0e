#pragma once

#include "models/language_model.h"
#include "train/language_data.h"
#include "train/objective.h"

namespace sherd {

/// The inputs and targets of a forward, as [samples, length]. A target that does not count is
/// `kIgnoredTarget`.
struct TokenBatch {
  int64_t length = 0;
  std::vector<int32_t> inputs, targets;
};

/// The samples of some data, in sequences of at most `length` inputs.
class Sequences {
 public:
  /// In a stream, sample i is the tokens from i * length to i * length + length, both included. Those that do
  /// not fill a last sequence are left out, or if `keeps_rest`, make a padded one.
  Sequences(LanguageData data, int64_t length, bool keeps_rest);

  int64_t count() const { return count_; }
  /// Records are padded at their ends, where no real token looks, and only about as far as the longest needs.
  TokenBatch read(std::span<const int64_t> samples) const;

  /// The most that the length of such a batch can be.
  int64_t longest() const;

 private:
  int64_t padded(int64_t needed) const;
  Records::Record locate(int64_t sample) const;

  LanguageData data_;
  int64_t length_, count_;
};

/// Predicts each next token, other than those of a prompt.
Objective next_token_objective(LanguageModel& model, Sequences sequences);

}  // namespace sherd
