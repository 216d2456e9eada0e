#pragma once

#include "kernels/attention.h"
#include "kernels/convolution.h"
#include "kernels/cuda/cudnn.h"

// Kernels' tensors as cuDNN sees them. These are views: nothing is copied.
namespace sherd::kernels::cuda {

/// Some of the sequences and query heads: all heads, or of one sequence either complete groups that share a
/// key-value head, or a part of one group.
struct AttentionPiece {
  Range get_kv_heads(const AttentionSpec& spec) const {
    const int64_t group_size = spec.heads / spec.kv_heads;
    return {query_heads.begin / group_size, ceil_div(query_heads.end, group_size)};
  }

  Range sequences, query_heads;
  /// With dropout, an int64 each.
  Tensor seed, offset;
};

CudnnCall call_for(const Attention& kernel, const AttentionPiece& piece);
CudnnCall call_for(const AttentionBackward& kernel, const AttentionPiece& piece, bool deterministic);

/// All three are contiguous and channels-last, the filters too.
CudnnCall call_for(CudnnOp op, const ConvolutionSpec& spec, const Tensor& input, const Tensor& filters,
                   const Tensor& output, bool deterministic);

}  // namespace sherd::kernels::cuda
