#pragma once

#include <array>
#include <map>

#include "runtime/cuda/queue.h"

namespace sherd::cuda {

/// Copies between the host and a GPU through two pinned buffers. The host fills one while the GPU empties the
/// other, so an upload waits only when it is a whole buffer ahead.
class Staging {
 public:
  explicit Staging(Queue& queue) : queue_(queue) {}

  void upload(std::byte* to, int64_t bytes, const Tensor::Source& source);
  void download(std::span<std::byte> to, const std::byte* from);
  /// See `Gpu::start_download`.
  std::function<std::vector<std::byte>()> start_download(const std::byte* from, int64_t bytes);

 private:
  static constexpr int64_t kBufferBytes = int64_t{4} << 20;

  struct Buffer {
    /// Allocated on first use, since pinning takes milliseconds and many ranks never need the second.
    Pinned memory;
    Event last_copy;
  };

  /// Pinned memory that no queued copy uses.
  std::span<std::byte> take(int64_t bytes);

  Queue& queue_;
  std::array<Buffer, 2> buffers_;
  int64_t taken_ = 0;
  /// For `start_download`, by size. A buffer is idle while only this map owns it.
  std::multimap<int64_t, std::shared_ptr<std::byte>> download_buffers_;
};

}  // namespace sherd::cuda
