#include "runtime/cuda/staging.h"

#include <algorithm>

namespace sherd::cuda {

void Staging::upload(std::byte* to, int64_t bytes, const Tensor::Source& source) {
  for (int64_t done = 0; done < bytes; done += kBufferBytes) {
    const std::span<std::byte> piece = take(std::min(kBufferBytes, bytes - done));
    source(piece, done);
    check(cudaMemcpyAsync(to + done, piece.data(), piece.size(), cudaMemcpyHostToDevice, queue_.stream()));
    queue_.advance();
  }
}

void Staging::download(std::span<std::byte> to, const std::byte* from) {
  for (int64_t done = 0; done < std::ssize(to); done += kBufferBytes) {
    const std::span<std::byte> piece = take(std::min(kBufferBytes, std::ssize(to) - done));
    check(cudaMemcpyAsync(piece.data(), from + done, piece.size(), cudaMemcpyDeviceToHost, queue_.stream()));
    queue_.advance();
    queue_.record().wait();
    std::ranges::copy(piece, to.begin() + done);
  }
}

std::function<std::vector<std::byte>()> Staging::start_download(const std::byte* from, int64_t bytes) {
  const auto [begin, end] = download_buffers_.equal_range(bytes);
  auto idle = std::find_if(begin, end, [](const auto& entry) { return entry.second.use_count() == 1; });
  if (idle == end) idle = download_buffers_.emplace(bytes, allocate_pinned(bytes));
  const std::shared_ptr<std::byte> buffer = idle->second;
  check(cudaMemcpyAsync(buffer.get(), from, bytes, cudaMemcpyDeviceToHost, queue_.stream()));
  queue_.advance();
  queue_.mark();
  return [buffer, bytes, copied = queue_.record()] {
    copied.wait();
    return std::vector(buffer.get(), buffer.get() + bytes);
  };
}

std::span<std::byte> Staging::take(int64_t bytes) {
  const auto size = static_cast<size_t>(bytes);
  if (Recording* const recording = queue_.context().recording) {
    return {recording->add_upload(bytes), size};
  }
  if (taken_ + bytes > kBufferBytes) {
    queue_.mark();
    buffers_[0].last_copy = queue_.record();
    buffers_[1].last_copy.wait();
    std::swap(buffers_[0], buffers_[1]);
    taken_ = 0;
  }
  if (!buffers_[0].memory) buffers_[0].memory = allocate_pinned(kBufferBytes);
  std::byte* const first = buffers_[0].memory.get() + taken_;
  taken_ += round_up(bytes, alignof(std::max_align_t));
  return {first, size};
}

}  // namespace sherd::cuda
