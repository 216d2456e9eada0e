#pragma once

#include <functional>

#include "runtime/arithmetic.h"

namespace sherd {

/// Divides `all` among this thread and `threads - 1` new ones, none of which has a rank.
void share_among_threads(Range all, int threads, const std::function<void(Range)>& work);

/// For each index in turn, runs what `prepare` returns for it, while another thread prepares the next.
/// That thread has no rank, so `prepare` can make no tensors. If `goes_on` is set, it is asked between them.
void run_ahead(int64_t count, const std::function<std::function<void()>(int64_t index)>& prepare,
               const std::function<bool()>& goes_on = {});

}  // namespace sherd
