#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>

namespace sherd {

/// Free stretches of memory, cut by best fit.
class FreeList {
 public:
  /// Null if no stretch is long enough.
  std::byte* take(int64_t bytes);
  /// Takes a stretch only if it is exactly this one.
  bool take_exactly(std::byte* first, int64_t bytes);
  /// Merges it with the free stretches that it touches, on the sides where that is allowed.
  void give(std::byte* first, int64_t bytes, bool merges_below = true, bool merges_above = true);

 private:
  using ByAddress = std::map<std::byte*, int64_t>;

  int64_t remove(ByAddress::iterator stretch);

  ByAddress by_address_;
  std::set<std::pair<int64_t, std::byte*>> by_size_;
};

}  // namespace sherd
