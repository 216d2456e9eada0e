#pragma once

#include <vector>

// An MPI collective that does not end cannot say who is missing, so the ranks that wait ask each other.
namespace sherd {

/// Whether another rank has given up waiting, so that this one should too.
bool has_roll_call_begun();

/// Tells all ranks that this one is waiting, and returns those that do not say the same within a second.
std::vector<int> call_roll(int rank, int size);

}  // namespace sherd
