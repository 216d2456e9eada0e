#pragma once

#include <cstdint>
#include <optional>

namespace sherd {

/// The order in which training meets its samples, epoch after epoch. It is computed, not stored, so it takes
/// no memory and is the same on any number of ranks.
class SampleOrder {
 public:
  /// With a key, each epoch is shuffled anew.
  SampleOrder(int64_t count, std::optional<uint64_t> key) : count_(count), key_(key) {}

  int64_t operator[](int64_t position) const;

 private:
  int64_t count_;
  std::optional<uint64_t> key_;
};

}  // namespace sherd
