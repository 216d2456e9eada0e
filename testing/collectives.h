#pragma once

#include "runtime/rank.h"

namespace sherd::test {

/// Runs each collective over all ranks, with `block` elements for each, and returns the largest error, which
/// should be zero.
double collectives_error(Rank& rank, int64_t block);

}  // namespace sherd::test
