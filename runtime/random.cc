#include "runtime/random.h"

#include <xxhash.h>

namespace sherd {

// XXH64 rather than XXH3, which folds the seed into short inputs by addition, so that pairs collide.
uint64_t derive_key(uint64_t key, uint64_t purpose) { return XXH64(&purpose, sizeof purpose, key); }
uint64_t derive_key(uint64_t key, std::string_view purpose) {
  return XXH64(purpose.data(), purpose.size(), key);
}

}  // namespace sherd
