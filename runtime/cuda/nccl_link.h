#pragma once

#include "runtime/cuda/queue.h"

namespace sherd::cuda {

/// Collectives through NCCL. While the link lives, no wait for this GPU lasts longer than the time-out.
std::unique_ptr<GpuLink> make_nccl_link(std::shared_ptr<Context> context, int rank, double timeout_seconds,
                                        Gpu::Exchange exchange);

}  // namespace sherd::cuda
