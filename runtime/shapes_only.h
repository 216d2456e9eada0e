#pragma once

#include <memory>

#include "runtime/gpu.h"

// The parts of a rank that has shapes but no elements: see `RankOptions::shapes_only`.
namespace sherd {

/// Rank 0 of `size`, to which every other rank offers just what it offers them.
std::unique_ptr<Transport> make_mirror_transport(int size);

/// A queue that drops its work, but keeps the order of its events, which a GPU's allocator goes by.
std::shared_ptr<Queue> make_idle_queue();

/// A GPU with such queues, and no memory.
std::shared_ptr<Gpu> make_idle_gpu();

}  // namespace sherd
