#pragma once

#include <optional>

#include "runtime/gpu.h"

namespace sherd::cuda {

struct Choice {
  int index;
  /// Whether threads of this process take turns on it, or on another.
  bool is_shared;
};

/// This rank's GPU, or nothing if the job may run on the CPU and the machine has no sign of one.
std::optional<Choice> choose_gpu(const GpuRequest& request);

}  // namespace sherd::cuda
