#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/error.h"

namespace sherd {

/// Some rank did not arrive in time. The ranks can no longer talk, not even to agree on the error.
class TimeoutError : public Error {
 public:
  explicit TimeoutError(const std::string& message, bool defers = false)
      : Error(message), defers_to_another_rank(defers) {}

  /// Another process has the same to say, and should be the one to print it.
  bool defers_to_another_rank;
};

/// A division of the ranks into groups of `size`, whose members are `spacing` apart. All groups run a
/// collective at the same time, each by itself. The default is one group of all ranks.
struct Groups {
  int size = 0;
  int spacing = 1;

  /// Where `rank` stands in its group.
  int index_of(int rank) const { return rank / spacing % size; }
  /// The rank at `index` in the group of `rank`.
  int member(int rank, int index) const { return rank + (index - index_of(rank)) * spacing; }
  auto operator<=>(const Groups&) const = default;
};

/// What one rank gives the others in an exchange. All but `data` is the same on every rank.
struct Offer {
  static constexpr int kEveryRank = -1;

  /// Member r of the group receives `bytes` bytes from `data + r * stride`. With no stride, all receive the
  /// same.
  const std::byte* data = nullptr;
  int64_t bytes = 0;
  int64_t stride = 0;
  /// The one member whose offer counts, or every one.
  int source = kEveryRank;
  Groups groups;
};

/// What each member of the group offered to this rank, in order. Valid only while the receiver runs.
using Parts = std::span<const std::byte* const>;

/// Moves host memory between ranks. Every CPU collective is made of its one operation.
class Transport {
 public:
  Transport(int rank_index, int rank_count) : rank(rank_index), size(rank_count) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Whether the ranks are threads of one process, and receive the very addresses that were offered.
  virtual bool joins_threads() const { return false; }
  /// The largest `Offer::bytes` at this stride: a positive multiple of 64.
  virtual int64_t capacity(int64_t stride) const = 0;
  /// Waits for all ranks, then calls `receive`, which must not throw. Returns false if they did not all come.
  [[nodiscard]] virtual bool exchange(const Offer& offer, double timeout_seconds,
                                      const std::function<void(Parts)>& receive) = 0;
  /// After an exchange that failed, the ranks that did not come, in order.
  virtual std::vector<int> find_absent() = 0;

  const int rank;
  const int size;
};

}  // namespace sherd
