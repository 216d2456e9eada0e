#include <hwy/aligned_allocator.h>

#include <vector>

#include "kernels/cpu/elements.h"
#include "runtime/error.h"

namespace sherd::kernels {
namespace {

struct Block {
  hwy::AlignedFreeUniquePtr<std::byte[]> memory;  // NOLINT(modernize-avoid-c-arrays): Highway's type
  int64_t bytes = 0;
};

/// Scopes nest, so the blocks in use are always the first few.
thread_local std::vector<Block> blocks;
thread_local size_t blocks_in_use = 0;

}  // namespace

Scratch::Scratch(int64_t count, DType type) {
  if (blocks_in_use == blocks.size()) blocks.emplace_back();
  Block& block = blocks[blocks_in_use];
  if (const int64_t bytes = count * size_of(type); bytes > block.bytes) {
    block = {};
    block.memory = hwy::AllocateAligned<std::byte>(bytes);
    require(block.memory != nullptr, "out of memory: a kernel needs {} bytes to work in", bytes);
    block.bytes = bytes;
  }
  ++blocks_in_use;
  data = block.memory.get();
  dtype = type;
}

Scratch::~Scratch() { --blocks_in_use; }

}  // namespace sherd::kernels
