#pragma once

#include <array>
#include <deque>
#include <limits>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/error.h"
#include "runtime/event.h"
#include "runtime/free_list.h"
#include "runtime/place.h"

namespace sherd {

class Gpu;

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// What a tensor is for. Whatever has no `MemoryLabel` counts with the activations.
enum class MemoryUse : uint8_t { shards, optimizer, gathered_weights, gradients, activations };
using BytesByUse = std::array<int64_t, 5>;

/// Hands out tensor memory, and keeps what comes back, so that a steady step asks the system for none.
/// Blocks are cut by best fit from large segments, and merge with free neighbours.
///
/// On the CPU, queued work holds its tensors, so what comes back is idle. On a GPU it may still be in use. It
/// is handed out again at once, for work that follows the compute queue, unless another queue used it last.
/// The host never asks how far the GPU has got, so memory use does not depend on timing.
class Allocator {
 public:
  static constexpr int64_t kAlignment = 256;

  struct Options {
    /// Allocations that would hold more than this at once fail.
    int64_t limit = std::numeric_limits<int64_t>::max();
    /// Fill fresh and freed blocks with NaNs, so that reading either shows.
    bool poison = false;
    /// On a GPU, make each block an allocation of its own, whose bounds a sanitizer knows.
    bool exact = false;
    /// Hand out addresses with no memory behind them.
    bool shapes_only = false;
    /// Null on the CPU.
    std::shared_ptr<Gpu> gpu;
    Place place = Place::device;
  };

  struct Block {
    std::byte* data = nullptr;
    int64_t bytes = 0;
    uint64_t serial = 0;
    MemoryUse use = MemoryUse::activations;
  };

  struct Usage {
    int64_t held = 0;
    int64_t peak = 0;
    /// Taken from the system. On the host, pages that were never handed out use no memory.
    int64_t reserved = 0;
    /// The most real memory that this took: the peak held on the host, and the peak reserved on a GPU.
    int64_t footprint = 0;
    /// What `held` and `peak` are made of.
    BytesByUse held_by_use{}, peak_by_use{};
  };

  explicit Allocator(Options options) : options_(std::move(options)) {}
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  Block allocate(int64_t bytes);
  /// From when the blocks allocated so far may be used.
  Event ready() const;
  void release(Block block, Event last_write = {}, std::vector<Event> reads = {});

  Gpu* gpu() const { return options_.gpu.get(); }
  Place place() const { return options_.place; }
  bool has_only_shapes() const { return options_.shapes_only; }
  /// Sets the use of the blocks to come, and returns the one before.
  MemoryUse label_as(MemoryUse use) { return std::exchange(use_, use); }
  Usage usage() const;
  void set_limit(int64_t bytes);
  /// The same at two times only if the very same blocks are held, and no segment has gone.
  uint64_t fingerprint() const;

 private:
  struct Busy {
    Block block;
    std::vector<Event> uses;
  };

  std::byte* find_room(int64_t bytes);
  void reclaim(size_t most_left);
  void recycle(Block block);
  bool add_segment(int64_t bytes);
  std::byte* take_from_system(int64_t bytes);
  void drop_idle_segments();
  void drop_segment(std::byte* segment, int64_t bytes);
  void poison(Block block) const;
  [[noreturn]] void fail_out_of_memory(int64_t wanted) const;

  Options options_;
  mutable std::mutex mutex_;
  std::map<std::byte*, int64_t> segments_;
  FreeList free_;
  /// Released, oldest first, but not yet known to be behind the compute queue.
  std::deque<Busy> busy_;
  Usage usage_;
  MemoryUse use_ = MemoryUse::activations;
  uintptr_t next_empty_address_ = kAlignment;
  uint64_t serial_ = 0;
  uint64_t fingerprint_ = 0;
};

}  // namespace sherd
