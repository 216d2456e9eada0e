#include "train/language_modelling.h"

#include <algorithm>

namespace sherd {
namespace {

/// Each length of batch costs a device some preparation, so there are at most this many.
constexpr int64_t kPaddedLengths = 16, kLengthAlignment = 8;

int64_t count_samples(const LanguageData& data, int64_t length, bool keeps_rest) {
  require(length > 0 && (!data.records || data.records->longest <= length + 1),
          "the data does not fit sequences of {}", length);
  if (data.records) return data.records->count;
  const int64_t targets = std::max<int64_t>(0, data.tokens.size() - 1);
  return keeps_rest ? ceil_div(targets, length) : targets / length;
}

}  // namespace

Sequences::Sequences(LanguageData data, int64_t length, bool keeps_rest)
    : data_(std::move(data)), length_(length), count_(count_samples(data_, length, keeps_rest)) {}

Records::Record Sequences::locate(int64_t sample) const {
  if (data_.records) return (*data_.records)[sample];
  const int64_t first = sample * length_;
  return {first, static_cast<int32_t>(std::min(length_ + 1, data_.tokens.size() - first)), 1};
}

int64_t Sequences::padded(int64_t needed) const {
  const int64_t stride = round_up(ceil_div(length_, kPaddedLengths), kLengthAlignment);
  return std::min(length_, round_up(needed, stride));
}

int64_t Sequences::longest() const { return data_.records ? padded(data_.records->longest - 1) : length_; }

TokenBatch Sequences::read(std::span<const int64_t> samples) const {
  std::vector<Records::Record> rows;
  int64_t needed = data_.records ? 1 : length_;
  for (const int64_t sample : samples) {
    rows.push_back(locate(sample));
    needed = std::max<int64_t>(needed, rows.back().size - 1);
  }
  const int64_t length = padded(needed);
  TokenBatch batch{length, std::vector<int32_t>(rows.size() * length),
                   std::vector<int32_t>(rows.size() * length, kIgnoredTarget)};
  for (int64_t start = 0; const auto& [first, size, prompt_size] : rows) {
    std::vector<int32_t> tokens(size);
    data_.tokens.read(first, tokens);
    std::copy(tokens.begin(), tokens.end() - 1, batch.inputs.begin() + start);
    std::copy(tokens.begin() + prompt_size, tokens.end(), batch.targets.begin() + start + prompt_size - 1);
    start += length;
  }
  return batch;
}

Objective next_token_objective(LanguageModel& model, Sequences sequences) {
  const auto shared = std::make_shared<const Sequences>(std::move(sequences));
  const auto prepare = [shared](const MicroBatch& micro_batch) {
    return [rows = std::ssize(micro_batch.samples), batch = shared->read(micro_batch.samples)] {
      const Shape shape{rows, batch.length};
      return std::vector{Tensor::from(batch.inputs, shape), Tensor::from(batch.targets, shape)};
    };
  };
  return {shared->count(), prepare,
          [&model](const std::vector<Tensor>& x) { return model.loss(x[0], x[1]); }};
}

}  // namespace sherd
