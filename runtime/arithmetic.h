#pragma once

#include <algorithm>
#include <cstdint>

namespace sherd {

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// The integers from `begin` up to, but not including, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end == begin; }

  constexpr Range shifted(int64_t offset) const { return {begin + offset, end + offset}; }

  constexpr Range overlap(Range other) const {
    const int64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }

  /// One of `parts` consecutive pieces whose sizes differ by at most one.
  constexpr Range part(int64_t index, int64_t parts) const {
    const auto edge = [&](int64_t i) { return begin + size() / parts * i + std::min(i, size() % parts); };
    return {edge(index), edge(index + 1)};
  }
};

/// Calls `visit` on the fewest even pieces of `whole` that hold at most `limit` each.
template <class Visit>
void for_each_piece(Range whole, int64_t limit, Visit&& visit) {
  const int64_t pieces = ceil_div(whole.size(), limit);
  for (int64_t piece = 0; piece < pieces; ++piece) visit(whole.part(piece, pieces));
}

}  // namespace sherd
