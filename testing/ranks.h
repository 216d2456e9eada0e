#pragma once

#include <deque>
#include <type_traits>
#include <vector>

#include "runtime/launch.h"

namespace sherd::test {

/// Delayed streams and poisoned memory.
inline RankOptions stressed(int threads = 1, uint64_t seed = 0) {
  return {.threads = threads, .timeout_seconds = 60, .stress = Delays{seed}};
}

/// What `body` returns on each of `size` simulated ranks, if anything. An exception on any rank is thrown
/// here. A test framework's assertions belong outside `body`, which runs on other threads.
template <class Body>
auto on_ranks(int size, const Body& body, const RankOptions& options = stressed()) {
  using Result = std::invoke_result_t<Body, Rank&>;
  if constexpr (std::is_void_v<Result>) {
    launch({.simulated_ranks = size, .rank = options}, body);
  } else {
    std::deque<Result> results(size);  // threads cannot share a vector of bools
    launch({.simulated_ranks = size, .rank = options},
           [&](Rank& rank) { results[rank.index()] = body(rank); });
    return std::vector<Result>(std::make_move_iterator(results.begin()),
                               std::make_move_iterator(results.end()));
  }
}

}  // namespace sherd::test
