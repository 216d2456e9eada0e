#include "tools/cli/suggestion.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace sherd {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i <= b.size(); ++i) {
      const size_t replaced = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion_for(std::string_view typed, const std::vector<std::string>& known) {
  const auto distance = [&](const std::string& word) {
    return typed.size() > 4 && word.starts_with(typed) ? 1 : edit_distance(typed.substr(0, 100), word);
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end() || distance(*nearest) > (typed.size() > 4 ? 2 : 1)) return "";
  return ". Did you mean " + *nearest + "?";
}

}  // namespace sherd
