#include "runtime/allocator.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/gpu.h"
#include "runtime/random.h"

namespace sherd {
namespace {

constexpr int64_t kHostSegmentBytes = int64_t{256} << 20;
constexpr int64_t kGpuSegmentBytes = int64_t{64} << 20;
constexpr int64_t kPageBytes = int64_t{2} << 20;
constexpr int kNanInEveryDType = 0xFF;
/// So many blocks, such as gradients that are being reduced, may be busy before compute waits for the oldest.
constexpr size_t kMostBusy = 2;

std::byte* map_host_memory(int64_t bytes) {
  void* const mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  madvise(mapping, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(mapping);
}

/// Tells AddressSanitizer, which sees only whole segments, that just the first `usable` bytes may be touched.
void permit(const Allocator& allocator, std::byte* data, int64_t bytes, int64_t usable) {
  if (allocator.gpu() != nullptr || allocator.has_only_shapes()) return;
  ASAN_UNPOISON_MEMORY_REGION(data, usable);
  ASAN_POISON_MEMORY_REGION(data + usable, bytes - usable);
}

}  // namespace

Allocator::~Allocator() {
  for (const auto& [segment, bytes] : segments_) drop_segment(segment, bytes);
}

Allocator::Block Allocator::allocate(int64_t bytes) {
  if (bytes == 0) return {};
  const int64_t wanted = bytes;
  if (!options_.exact) bytes = round_up(bytes, kAlignment);
  const std::scoped_lock lock(mutex_);
  if (bytes > options_.limit - usage_.held) fail_out_of_memory(bytes);
  const Block block{find_room(bytes), bytes, ++serial_, use_};

  usage_.held += bytes;
  usage_.held_by_use[static_cast<size_t>(use_)] += bytes;
  if (usage_.held > usage_.peak) usage_.peak_by_use = usage_.held_by_use;
  usage_.peak = std::max(usage_.peak, usage_.held);
  usage_.footprint = std::max(usage_.footprint, gpu() ? usage_.reserved : usage_.held);
  fingerprint_ ^= derive_key(0, block.serial);
  permit(*this, block.data, block.bytes, block.bytes);
  poison(block);
  permit(*this, block.data, block.bytes, wanted);
  return block;
}

Event Allocator::ready() const { return gpu() ? gpu()->queue(Gpu::Lane::compute).record() : Event(); }

void Allocator::release(Block block, Event last_write, std::vector<Event> reads) {
  if (block.bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  usage_.held -= block.bytes;
  usage_.held_by_use[static_cast<size_t>(block.use)] -= block.bytes;
  fingerprint_ ^= derive_key(0, block.serial);
  if (gpu()) {  // a destructor, on any thread, is no place to call the GPU
    reads.push_back(std::move(last_write));
    busy_.push_back({block, std::move(reads)});
  } else {
    recycle(block);
  }
}

Allocator::Usage Allocator::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

void Allocator::set_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  options_.limit = bytes;
}

uint64_t Allocator::fingerprint() const {
  const std::scoped_lock lock(mutex_);
  return fingerprint_;
}

std::byte* Allocator::find_room(int64_t bytes) {
  if (gpu()) reclaim(kMostBusy);
  if (options_.exact) drop_idle_segments();
  if (std::byte* const room = options_.exact ? nullptr : free_.take(bytes)) return room;
  if (gpu()) drop_idle_segments();  // they are too small, and the larger one will serve in their place
  if (add_segment(bytes)) return free_.take(bytes);

  if (gpu()) {
    reclaim(0);
    if (std::byte* const room = free_.take(bytes)) return room;
    drop_idle_segments();
    if (add_segment(bytes)) return free_.take(bytes);
  }
  fail_out_of_memory(bytes);
}

void Allocator::reclaim(size_t most_left) {
  GpuQueue& compute = gpu()->queue(Gpu::Lane::compute);
  const auto is_behind = [&](const Event& use) { return compute.follows(use); };
  for (auto busy = busy_.begin(); busy != busy_.end();) {
    if (std::ranges::all_of(busy->uses, is_behind)) {
      recycle(busy->block);
      busy = busy_.erase(busy);
    } else {
      ++busy;
    }
  }
  for (; busy_.size() > most_left; busy_.pop_front()) {
    for (const Event& use : busy_.front().uses) compute.follow(use);
    recycle(busy_.front().block);
  }
}

void Allocator::recycle(Block block) {
  permit(*this, block.data, block.bytes, block.bytes);
  poison(block);
  permit(*this, block.data, block.bytes, 0);
  // On a GPU, no copy may span two allocations.
  const auto is_seamless = [&](std::byte* edge) { return !gpu() || !segments_.contains(edge); };
  free_.give(block.data, block.bytes, is_seamless(block.data), is_seamless(block.data + block.bytes));
}

bool Allocator::add_segment(int64_t bytes) {
  if (!options_.exact) {
    bytes = std::max(gpu() ? kGpuSegmentBytes : kHostSegmentBytes, round_up(bytes, kPageBytes));
  }
  std::byte* const segment = take_from_system(bytes);
  if (segment == nullptr) return false;
  segments_.emplace(segment, bytes);
  usage_.reserved += bytes;
  free_.give(segment, bytes, gpu() == nullptr, gpu() == nullptr);
  return true;
}

std::byte* Allocator::take_from_system(int64_t bytes) {
  if (!options_.shapes_only) return gpu() ? gpu()->reserve(bytes, place()) : map_host_memory(bytes);
  return std::bit_cast<std::byte*>(std::exchange(next_empty_address_, next_empty_address_ + bytes));
}

void Allocator::drop_idle_segments() {
  if (gpu()->is_capturing()) return;  // what has been recorded may use them
  std::erase_if(segments_, [&](const auto& segment) {
    if (!free_.take_exactly(segment.first, segment.second)) return false;
    gpu()->synchronize();  // unlike the wait in `unreserve`, this one has a time limit
    drop_segment(segment.first, segment.second);
    return true;
  });
}

void Allocator::drop_segment(std::byte* segment, int64_t bytes) {
  if (gpu()) {
    gpu()->unreserve(segment, place());
  } else if (!options_.shapes_only) {
    permit(*this, segment, bytes, bytes);
    munmap(segment, bytes);
  }
  usage_.reserved -= bytes;
  fingerprint_ ^= derive_key(0, ++serial_);
}

void Allocator::poison(Block block) const {
  if (!options_.poison) return;
  if (gpu()) {
    gpu()->fill(block.data, kNanInEveryDType, block.bytes);
  } else {
    std::memset(block.data, kNanInEveryDType, block.bytes);
  }
}

void Allocator::fail_out_of_memory(int64_t wanted) const {
  if (place() == Place::host) {
    fail<OutOfMemory>("out of pinned host memory: {} bytes more are to be offloaded, and {} are already",
                      wanted, usage_.held);
  }
  const std::string where = gpu() ? fmt::format(", in {} reserved of the {} on {}", usage_.reserved,
                                                gpu()->total_bytes(), gpu()->name())
                                  : "";
  fail<OutOfMemory>(
      "out of memory: a tensor needs {} bytes, and {} are held already{}. A smaller --micro-batch-size or "
      "--seq-len, --recompute, or more ranks with --sharding full would need less",
      wanted, usage_.held, where);
}

}  // namespace sherd
