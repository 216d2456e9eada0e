#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/rows.cuh"
#include "kernels/embedding.h"

namespace sherd::kernels {
namespace cuda {
namespace {

template <class E>
struct LookUp {
  SHERD_FORMULA void operator()(int64_t row, Chunk chunk) const {
    const int32_t id = ids[row];
    // The NaNs keep the step from being applied before the host hears of the fault.
    store(output, chunk.shifted(row * width),
          check.passes(id) ? load(table, chunk.shifted(id * width)) : NAN);
  }

  E table, output;
  const int32_t* ids;
  int64_t width;
  IndexCheck check;
};

// Backward sorts the rows by id, stably, and adds each run of equal ids in a fixed order, with no atomics. A
// run is cut into tiles, so that a frequent token is not summed by one thread alone.

constexpr int kTileRows = 32;

/// Ids that get no gradient become `entry_count`, which sorts last.
struct WriteSortKeys {
  SHERD_FORMULA void operator()(int64_t row) const {
    const int32_t id = ids[row];
    keys[row] = id >= 0 && id != padding_id ? std::min(static_cast<uint32_t>(id), entry_count) : entry_count;
    rows[row] = static_cast<int32_t>(row);
  }

  const int32_t* ids;
  uint32_t* keys;
  int32_t* rows;
  uint32_t entry_count;
  int32_t padding_id;
};

template <class E>
struct SortedRows {
  SHERD_FORMULA bool continues_run(int64_t position) const {
    return position > 0 && position < count && keys[position] == keys[position - 1];
  }

  /// Adds the rows from `position` to the end of its run or of its tile.
  SHERD_FORMULA Real sum_within_tile(int64_t position, Chunk chunk) const {
    Real sum = 0.0F;
    do {
      sum += load(d_output, chunk.shifted(rows[position] * width));
      ++position;
    } while (position % kTileRows != 0 && continues_run(position));
    return sum;
  }

  E d_output;
  const uint32_t* keys;
  const int32_t* rows;
  /// [tiles, width]: the sum of each tile's first run, if that began in an earlier tile.
  Fp32Elements<E> carries;
  int64_t count, width;
};

template <class E>
struct SumCarries {
  SHERD_FORMULA void operator()(int64_t tile) const {
    if (!sorted.continues_run(tile * kTileRows)) return;
    for_own_chunks(sorted.width, [&](Chunk chunk) {
      store(sorted.carries, chunk.shifted(tile * sorted.width),
            sorted.sum_within_tile(tile * kTileRows, chunk));
    });
  }

  SortedRows<E> sorted;
};

template <class E>
struct AddRuns {
  SHERD_FORMULA void operator()(int64_t position, Chunk chunk) const {
    const uint32_t key = sorted.keys[position];
    if (key == entry_count || sorted.continues_run(position)) return;
    const Chunk entry = chunk.shifted(key * sorted.width);
    Real sum = load(d_table, entry) + sorted.sum_within_tile(position, chunk);
    for (int64_t tile = position / kTileRows + 1;
         tile * kTileRows < sorted.count && sorted.keys[tile * kTileRows] == key; ++tile)
      sum += load(sorted.carries, chunk.shifted(tile * sorted.width));
    store(d_table, entry, sum);
  }

  SortedRows<E> sorted;
  Fp32Elements<E> d_table;
  uint32_t entry_count;
};

/// Returns the sorted keys, and the row of each.
std::array<Tensor, 2> sort_rows(GpuQueue& queue, const Tensor& ids, uint32_t entry_count,
                                int32_t padding_id) {
  const int count = to_row_width(ids.numel());
  const auto make_vector = [&] { return Tensor::empty({count}, int32); };
  const Tensor keys = make_vector(), rows = make_vector(), sorted_keys = make_vector(),
               sorted_rows = make_vector();
  for_each_index(queue, count,
                 WriteSortKeys{ids.data<int32_t>(), keys.data<uint32_t>(), rows.data<int32_t>(), entry_count,
                               padding_id});
  size_t workspace_bytes = 0;
  const auto sort = [&](void* workspace) {
    sherd::cuda::check(cub::DeviceRadixSort::SortPairs(
        workspace, workspace_bytes, keys.data<const uint32_t>(), sorted_keys.data<uint32_t>(),
        rows.data<const int32_t>(), sorted_rows.data<int32_t>(), count, 0, std::bit_width(entry_count),
        Queue::of(queue).stream()));
  };
  sort(nullptr);  // only sets `workspace_bytes`
  sort(Tensor::empty({static_cast<int64_t>(workspace_bytes)}, uint8).data());
  return {sorted_keys, sorted_rows};
}

}  // namespace
}  // namespace cuda

void Embedding::run_on_cuda(GpuQueue& queue) const {
  const int64_t width = table.size(1);
  cuda::dispatch_path(cuda::find_specialized_dtype({table, output}), [&]<class E>(E) {
    cuda::for_each_row_chunk(
        queue, ids.numel(), width,
        cuda::LookUp<E>{table, output, ids.data<int32_t>(), width, {queue, kBadIndex, table.size(0)}});
  });
}

void EmbeddingBackward::run_on_cuda(GpuQueue& queue) const {
  const Tensor& table = d_table.tensor;
  if (!d_table.accumulate) Fill{table, 0}.run_on_cuda(queue);
  const int64_t count = ids.numel(), width = table.size(1), tile_count = ceil_div(count, cuda::kTileRows);
  if (count == 0 || table.numel() == 0) return;
  const auto entry_count = static_cast<uint32_t>(std::min<int64_t>(table.size(0), INT32_MAX));
  const std::array sorted = cuda::sort_rows(queue, ids, entry_count, padding_id);
  const Tensor carries = Tensor::empty({tile_count, width}, fp32);
  const bool is_table_aligned = cuda::find_specialized_dtype({table}) == fp32;
  cuda::dispatch_path(
      is_table_aligned ? cuda::find_specialized_dtype({d_output}) : std::nullopt, [&]<class E>(E) {
        const cuda::SortedRows<E> rows{
            d_output, sorted[0].data<uint32_t>(), sorted[1].data<int32_t>(), carries, count, width};
        cuda::for_each_row(queue, tile_count, width, cuda::SumCarries<E>{rows});
        cuda::for_each_row_chunk(queue, count, width, cuda::AddRuns<E>{rows, table, entry_count});
      });
}

}  // namespace sherd::kernels
