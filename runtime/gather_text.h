#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/communicator.h"

namespace sherd {

/// Waits for every rank's vector or string, which may be of any length, and returns them in rank order.
template <class List>
std::vector<List> gather_lists(Communicator& communicator, std::string_view label, const List& mine) {
  if (communicator.size() == 1) return std::vector<List>(1, mine);
  const std::vector<size_t> sizes = communicator.gather_values(label, std::vector{mine.size()});
  std::vector<typename List::value_type> padded(mine.begin(), mine.end());
  padded.resize(std::ranges::max(sizes));
  const auto all = communicator.gather_values(label, padded);
  std::vector<List> lists;
  lists.reserve(sizes.size());
  for (const size_t size : sizes) {
    const auto* const first = all.data() + lists.size() * padded.size();
    lists.emplace_back(first, first + size);
  }
  return lists;
}

inline std::vector<std::string> gather_text(Communicator& communicator, std::string_view label,
                                            const std::string& text) {
  return gather_lists(communicator, label, text);
}

}  // namespace sherd
