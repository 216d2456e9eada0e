#include "runtime/free_list.h"

namespace sherd {

std::byte* FreeList::take(int64_t bytes) {
  const auto best = by_size_.lower_bound({bytes, nullptr});
  if (best == by_size_.end()) return nullptr;
  std::byte* const first = best->second;
  const int64_t spare = remove(by_address_.find(first)) - bytes;
  if (spare > 0) give(first + bytes, spare, false, false);
  return first;
}

bool FreeList::take_exactly(std::byte* first, int64_t bytes) {
  if (!by_size_.contains({bytes, first})) return false;
  remove(by_address_.find(first));
  return true;
}

void FreeList::give(std::byte* first, int64_t bytes, bool merges_below, bool merges_above) {
  if (const auto above = by_address_.find(first + bytes); merges_above && above != by_address_.end()) {
    bytes += remove(above);
  }
  if (const auto above = by_address_.lower_bound(first); merges_below && above != by_address_.begin()) {
    if (const auto below = std::prev(above); below->first + below->second == first) {
      first = below->first;
      bytes += remove(below);
    }
  }
  by_address_.emplace(first, bytes);
  by_size_.emplace(bytes, first);
}

int64_t FreeList::remove(ByAddress::iterator stretch) {
  const auto [first, bytes] = *stretch;
  by_address_.erase(stretch);
  by_size_.erase({bytes, first});
  return bytes;
}

}  // namespace sherd
