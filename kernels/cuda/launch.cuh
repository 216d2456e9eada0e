#pragma once

#include <algorithm>

#include "kernels/cuda/specialized.cuh"
#include "runtime/cuda/queue.h"

// Grids and blocks have one dimension. Offsets into tensors are 64 bits wide, and indices within a row 32.
namespace sherd::kernels::cuda {

using sherd::cuda::Fault;
using sherd::cuda::Queue;

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;
inline constexpr int kThreads = 256;

struct BlockSize {
  BlockSize(int thread_count, int64_t dynamic_shared_bytes = 0)
      : threads(thread_count), shared_bytes(static_cast<int>(dynamic_shared_bytes)) {}

  int threads, shared_bytes;
};

/// No blocks are no launch.
template <class... Parameters, class... Arguments>
void launch(GpuQueue& queue, void (*kernel)(Parameters...), int64_t blocks, BlockSize block,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  require(blocks <= std::numeric_limits<int32_t>::max(), "a kernel cannot have {} blocks", blocks);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(block.threads);
  config.dynamicSmemBytes = block.shared_bytes;
  config.stream = Queue::of(queue).stream();
  sherd::cuda::check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

/// A row's width as a 32-bit index.
inline int to_row_width(int64_t width) {
  constexpr int64_t kMaxWidth = std::numeric_limits<int32_t>::max() - (1 << 16);  // loops step past the end
  require(width <= kMaxWidth, "a GPU kernel takes rows of at most {} elements, got {}", kMaxWidth, width);
  return static_cast<int>(width);
}

/// How many blocks of `kernel` the GPU runs at once.
template <class Kernel>
int64_t count_resident_blocks(GpuQueue& queue, Kernel kernel, int threads) {
  int count = 0;
  sherd::cuda::check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel, threads, 0));
  return int64_t{count} * Queue::of(queue).context().multiprocessors;
}

SHERD_FORMULA int64_t block_index() { return blockIdx.x; }
SHERD_FORMULA int thread_index() { return static_cast<int>(threadIdx.x); }
SHERD_FORMULA int block_size() { return static_cast<int>(blockDim.x); }

template <class Body>
__global__ void __launch_bounds__(kThreads) each_index(int64_t count, const __grid_constant__ Body body) {
  if (const int64_t index = block_index() * kThreads + thread_index(); index < count) body(index);
}

/// Calls `body(index)` on the GPU, each in a thread of its own.
template <class Body>
void for_each_index(GpuQueue& queue, int64_t count, const Body& body) {
  launch(queue, each_index<Body>, ceil_div(count, kThreads), kThreads, count, body);
}

template <class Body>
struct EachChunk {
  SHERD_FORMULA void operator()(int64_t index) const { body(Chunk::of(index, count)); }

  int64_t count;
  Body body;
};

/// Calls `body(chunk)` over `count` elements.
template <class Body>
void for_each_chunk(GpuQueue& queue, int64_t count, const Body& body) {
  for_each_index(queue, chunks_in(count), EachChunk<Body>{count, body});
}

template <class Body>
struct EachRowChunk {
  SHERD_FORMULA void operator()(int64_t index) const {
    const int64_t row = index / chunks_in(width);
    body(row, Chunk::of(index - row * chunks_in(width), width));
  }

  int64_t width;
  Body body;
};

/// Calls `body(row, chunk of columns)` over a matrix.
template <class Body>
void for_each_row_chunk(GpuQueue& queue, int64_t rows, int64_t width, const Body& body) {
  for_each_index(queue, rows * chunks_in(width), EachRowChunk<Body>{width, body});
}

/// Lets a kernel refuse an index. The host throws `message` at its next wait.
class IndexCheck {
 public:
  IndexCheck(GpuQueue& queue, std::string_view message, int64_t limit)
      : fault_(Queue::of(queue).context().monitor.fault_slot(message)),
        limit_(std::min<int64_t>(limit, std::numeric_limits<int32_t>::max())) {}

  SHERD_FORMULA bool passes(int32_t index) const {
    if (index >= 0 && index < limit_) return true;
    *fault_ = {index, static_cast<uint32_t>(limit_ + 1)};
    return false;
  }

 private:
  Fault* fault_;
  int64_t limit_;
};

}  // namespace sherd::kernels::cuda
