#pragma once

#include <span>
#include <string>

// How errors name ranks.
namespace sherd {

/// As in "rank 0 to 2, 7". The ranks are in order.
std::string describe_ranks(std::span<const int> ranks);

/// From one text for each rank, a line for each different one, which begins with a line feed, `indent` spaces
/// and the ranks that have it.
std::string table_by_rank(std::span<const std::string> texts, int indent = 2);

}  // namespace sherd
