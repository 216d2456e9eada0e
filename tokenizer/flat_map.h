#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <vector>

namespace sherd {

/// The high bits of a product with it depend on all bits of the other factor.
constexpr uint64_t kHashSpread = 0x9E3779B97F4A7C15;

/// A hash table in one array, where a look-up seldom costs more than one cache miss. Tokenizing is mostly
/// look-ups. The key `Key{}` marks a free slot, and cannot be stored.
template <class Key, class Value>
class FlatMap {
 public:
  /// It never grows.
  explicit FlatMap(size_t most_entries)
      : slots_(std::bit_ceil(2 * most_entries + 2)), shift_(64 - std::countr_zero(slots_.size())) {}

  Value& operator[](const Key& key) {
    Slot& slot = slots_[place_of(key)];
    slot.key = key;
    return slot.value;
  }

  /// Null if absent.
  const Value* find(const Key& key) const {
    const Slot& slot = slots_[place_of(key)];
    return slot.key == Key{} ? nullptr : &slot.value;
  }

 private:
  struct Slot {
    Key key{};
    Value value{};
  };

  size_t place_of(const Key& key) const {
    size_t place = std::hash<Key>()(key) * kHashSpread >> shift_;  // std::hash leaves integers as they are
    while (slots_[place].key != key && slots_[place].key != Key{}) place = (place + 1) & (slots_.size() - 1);
    return place;
  }

  std::vector<Slot> slots_;
  int shift_;
};

}  // namespace sherd
