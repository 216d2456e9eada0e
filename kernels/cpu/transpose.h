#pragma once

#include "runtime/tensor.h"

namespace sherd::kernels {

/// Copies in tiles, and returns true, if the tensors are large, of one floating dtype, and contiguous along
/// different dimensions. Going row by row would use one element of each cache line.
bool transpose(const Tensor& from, const Tensor& to);

}  // namespace sherd::kernels
