#pragma once

#include <cuda_runtime.h>

namespace cub {

struct DeviceRadixSort {
  // NOLINTNEXTLINE(readability-identifier-naming): CUB's name
  static cudaError_t SortPairs(void* workspace, size_t& workspace_bytes, const uint32_t* keys,
                               uint32_t* sorted_keys, const int32_t* values, int32_t* sorted_values,
                               int count, int begin_bit, int end_bit, cudaStream_t stream);
};

}  // namespace cub
