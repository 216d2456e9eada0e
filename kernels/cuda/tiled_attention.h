#pragma once

#include "kernels/attention.h"

// Attention in fp32 arithmetic, for any dtype and head size. It is deterministic, and draws the CPU's dropout
// masks. Like cuDNN's, it lays `log_sum_exp` out as [batch, heads, length].
namespace sherd::kernels::cuda {

void run_in_tiles(GpuQueue& queue, const Attention& kernel);
void run_in_tiles(GpuQueue& queue, const AttentionBackward& kernel);

}  // namespace sherd::kernels::cuda
