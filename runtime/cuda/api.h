#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <memory>
#include <source_location>

#include "runtime/error.h"

namespace sherd::cuda {

inline void check(cudaError_t status, std::source_location at = std::source_location::current()) {
  if (status != cudaSuccess) fail("CUDA: {} ({}:{})", cudaGetErrorString(status), at.file_name(), at.line());
}

template <auto Destroy>
struct Calls {
  void operator()(auto* handle) const { Destroy(handle); }
};

/// Owns a handle of one of NVIDIA's libraries, all of which are pointers.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Calls<Destroy>>;

/// The largest power of two, up to 256, that divides both the address and `bytes`.
inline uint32_t alignment_of(const void* address, int64_t bytes = 0) {
  return uint32_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(address) |
                                         static_cast<uintptr_t>(bytes) | 256U);
}

/// While it lives, this thread may allocate during a capture. That is safe for memory that outlives the
/// graph.
class MayAllocate {
 public:
  MayAllocate() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  MayAllocate(const MayAllocate&) = delete;
  MayAllocate& operator=(const MayAllocate&) = delete;
  ~MayAllocate() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Host memory that the GPU can copy without the host's help, and that kernels can address.
using Pinned = Owned<std::byte*, cudaFreeHost>;

inline Pinned allocate_pinned(int64_t bytes) {
  const MayAllocate allowed;
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped));
  return Pinned(static_cast<std::byte*>(memory));
}

}  // namespace sherd::cuda
