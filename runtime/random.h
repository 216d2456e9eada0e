#pragma once

#include <cstdint>
#include <string_view>

namespace sherd {

// Every random value is a function of a key and an index, never of what was drawn before. That is why a rank
// can initialise just its shard, and why recomputation draws the same masks.

/// A key that is independent of `key`, and of those derived from it for any other purpose.
uint64_t derive_key(uint64_t key, uint64_t purpose);
uint64_t derive_key(uint64_t key, std::string_view purpose);

/// For a value that takes two draws at one index.
inline uint64_t second_key(uint64_t key) { return derive_key(key, "second"); }

/// A sequence of keys. A copy repeats it.
struct KeySequence {
  uint64_t root = 0;
  uint64_t drawn = 0;

  uint64_t next() { return derive_key(root, drawn++); }
};

}  // namespace sherd
