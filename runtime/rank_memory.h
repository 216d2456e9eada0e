#pragma once

#include "runtime/rank.h"

namespace sherd {

/// A rank's share of what the host has, and of what the process's control groups allow.
int64_t host_memory_of(const Rank& rank);
/// The most memory that a rank can have for tensors: its GPU's, or else its share of the host's.
int64_t memory_of(const Rank& rank);

}  // namespace sherd
