#pragma once

#include <vector>

#include "runtime/cuda/api.h"

namespace sherd::cuda {

/// Device times of points in streams, from a pool of CUDA events.
class Timestamps {
 public:
  /// Returns an index into the next result of `take`.
  size_t record(cudaStream_t stream);
  /// Returns the recorded times in Unix seconds, and clears them. All streams must be idle.
  std::vector<double> take(cudaStream_t stream);

 private:
  std::vector<Owned<cudaEvent_t, cudaEventDestroy>> events_;
  size_t recorded_count_ = 0;
};

}  // namespace sherd::cuda
