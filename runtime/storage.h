#pragma once

#include <memory>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/event.h"

namespace sherd {

/// The memory behind a tensor and its views. It carries the events of its latest uses, from which streams
/// order their work, and the allocator knows when the memory can be used again.
struct Storage {
  Storage(std::shared_ptr<Allocator> source, int64_t bytes)
      : allocator(std::move(source)), block(allocator->allocate(bytes)), last_write(allocator->ready()) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() { allocator->release(block, std::move(last_write), std::move(reads)); }

  const std::shared_ptr<Allocator> allocator;
  const Allocator::Block block;

  Event last_write;
  /// The latest read by each stream since that write.
  std::vector<Event> reads;
};

}  // namespace sherd
