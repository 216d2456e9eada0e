#include "runtime/rank_lists.h"

#include <fmt/format.h>

#include <map>
#include <vector>

namespace sherd {

std::string describe_ranks(std::span<const int> ranks) {
  std::string text;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "rank " : ", ", ranks[first]);
    if (last > first) text += fmt::format(" to {}", ranks[last]);
  }
  return text;
}

std::string table_by_rank(std::span<const std::string> texts, int indent) {
  std::map<std::string_view, std::vector<int>> ranks_with;
  for (int rank = 0; rank < std::ssize(texts); ++rank) ranks_with[texts[rank]].push_back(rank);
  std::string table;
  for (const std::string& text : texts) {
    if (const auto row = ranks_with.extract(text))
      table += fmt::format("\n{:{}}{}: {}", "", indent, describe_ranks(row.mapped()), text);
  }
  return table;
}

}  // namespace sherd
