#include "train/sample_order.h"

#include <bit>

#include "runtime/random.h"

namespace sherd {
namespace {

/// A Feistel network: a keyed permutation of the numbers of 2 * half_bits bits.
uint64_t permute(uint64_t value, int half_bits, uint64_t key) {
  constexpr int kRounds = 8;
  const uint64_t half_mask = (uint64_t{1} << half_bits) - 1;
  for (int round = 0; round < kRounds; ++round) {
    const uint64_t low = value & half_mask;
    value = low << half_bits | ((value >> half_bits ^ derive_key(key, low * kRounds + round)) & half_mask);
  }
  return value;
}

}  // namespace

int64_t SampleOrder::operator[](int64_t position) const {
  if (!key_) return position % count_;
  const auto count = static_cast<uint64_t>(count_);
  const int half_bits = (std::bit_width(count) + 1) / 2;
  const uint64_t epoch_key = derive_key(*key_, position / count_);
  // Following the permutation's cycle until it is back in range permutes just that range.
  uint64_t sample = permute(position % count_, half_bits, epoch_key);
  while (sample >= count) sample = permute(sample, half_bits, epoch_key);
  return static_cast<int64_t>(sample);
}

}  // namespace sherd
