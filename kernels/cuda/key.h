#pragma once

#include "runtime/cuda/queue.h"
#include "runtime/random.h"

namespace sherd::kernels::cuda {

/// A random key as a kernel's argument.
struct Key {
  constexpr uint64_t first() const { return memory != nullptr ? memory[0] : values[0]; }
  constexpr uint64_t second() const { return memory != nullptr ? memory[1] : values[1]; }

  std::array<uint64_t, 2> values;
  const uint64_t* memory;
};

/// A graph keeps its kernels' arguments, so under capture the key is read from device memory.
inline Key make_key(GpuQueue& queue, uint64_t key) {
  sherd::cuda::Recording* const recording = sherd::cuda::Queue::of(queue).context().recording;
  return {{key, second_key(key)}, recording != nullptr ? recording->add_key(key) : nullptr};
}

/// Writes `key` and `offset` into two int64 tensors of one element, as cuDNN's dropout takes them.
void write_seed(GpuQueue& queue, uint64_t key, int64_t offset, const Tensor& seed_output,
                const Tensor& offset_output);

}  // namespace sherd::kernels::cuda
