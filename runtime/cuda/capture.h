#pragma once

#include <array>

#include "runtime/cuda/queue.h"

namespace sherd::cuda {

/// One for each `Gpu::Lane`, in that order.
using Queues = std::array<std::shared_ptr<Queue>, 3>;

/// Records `work` as a CUDA graph. The queues must be idle.
std::unique_ptr<GpuGraph> capture_graph(Gpu& gpu, const Queues& queues, const std::function<void()>& work);

}  // namespace sherd::cuda
