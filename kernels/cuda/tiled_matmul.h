#pragma once

#include "kernels/matmul.h"

namespace sherd::kernels::cuda {

/// Adds left × right to `output` in fp32 arithmetic, without tensor cores, for products that cuBLASLt
/// refuses. The operands are as in `Matmul`.
void accumulate_product_in_tiles(GpuQueue& queue, const Tensor& left, const Tensor& right,
                                 const Tensor& output);

}  // namespace sherd::kernels::cuda
