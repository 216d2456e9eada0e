#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "runtime/cuda/api.h"

namespace sherd::cuda {

/// A bad index that a kernel met, and the limit that it broke. Kernels store it as one word.
struct alignas(8) Fault {
  int32_t index;
  /// Plus one, so that zero means no fault.
  uint32_t limit_plus_one;
};

/// How the host waits for a GPU, and learns what went wrong there.
class Monitor {
 public:
  /// Where kernels report a fault. `message`, a literal, formats the index and the limit.
  Fault* fault_slot(std::string_view message);
  /// Throws, once, a fault that has been reported.
  void throw_fault();
  void wait_for(cudaEvent_t event) const;

  /// If set, is called again and again during a wait, with its seconds so far, and may throw to end it.
  std::function<void(double)> watchdog;

 private:
  static constexpr int64_t kMostMessages = 16;

  Pinned slots_ = allocate_pinned(kMostMessages * sizeof(Fault));
  std::vector<std::string_view> messages_;
};

/// Calls `is_done` with the seconds so far until it returns true.
void poll(const std::function<bool(double)>& is_done);

}  // namespace sherd::cuda
