#pragma once

#include <span>

#include "kernels/cuda/launch.cuh"

// One launch over several ranges of elements, such as the parameters of a flat buffer.
namespace sherd::kernels::cuda {

/// A kernel argument that assigns consecutive blocks to each `Segment`.
template <class Segment>
struct SegmentTable {
  /// Keeps the kernel's arguments under 4 KiB.
  static constexpr int kCapacity = 96;

  /// The index of the segment that `block` works on.
  SHERD_FORMULA int find_segment(int block) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_blocks[middle] <= block ? low : high) = middle;
    }
    return low;
  }
  int get_block_count() const { return first_blocks[count]; }

  int count = 0;
  std::array<int, kCapacity + 1> first_blocks{};
  std::array<Segment, kCapacity> segments{};
};

/// Calls `launch_kernel(table, index of its first segment)` for as few tables as hold `segments`. A segment
/// gets a block for each `elements_per_block` of its `size`.
template <class Segment, class Launch>
void for_each_segment_table(const std::vector<Segment>& segments, int64_t elements_per_block,
                            const Launch& launch_kernel) {
  for (int64_t first = 0; first < std::ssize(segments); first += SegmentTable<Segment>::kCapacity) {
    SegmentTable<Segment> table;
    for (; table.count < table.kCapacity && first + table.count < std::ssize(segments); ++table.count) {
      const Segment& segment = table.segments[table.count] = segments[first + table.count];
      table.first_blocks[table.count + 1] =
          table.first_blocks[table.count] + static_cast<int>(ceil_div(segment.size, elements_per_block));
    }
    launch_kernel(table, first);
  }
}

}  // namespace sherd::kernels::cuda
