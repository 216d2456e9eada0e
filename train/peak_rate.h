#pragma once

#include <functional>

#include "runtime/rank.h"

namespace sherd {

/// The shortest of some runs of `work`, each timed until the rank's streams have finished it.
double best_seconds(Rank& rank, int attempts, const std::function<void()>& work);

/// The FLOP/s that all ranks together reach in a large matmul, timed for a few hundredths of a second.
/// It leaves the rank's peak memory as it was. Collective.
double measure_peak_flops(Rank& rank, DType dtype);

}  // namespace sherd
