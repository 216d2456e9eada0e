#include "kernels/attention.h"
#include "kernels/cuda/launch.cuh"

namespace sherd::kernels {
namespace cuda {
namespace {

/// Takes a chunk of both halves of one head at one position.
template <class E>
struct Rotate {
  /// The general path also serves tensors whose chunks a 32-bit index cannot count.
  using Index = std::conditional_t<kIsSpecialized<E>, uint32_t, int64_t>;

  SHERD_FORMULA void operator()(int64_t task) const {
    const auto chunks_per_head = static_cast<Index>(chunks_in(half));
    const Index head = static_cast<Index>(task) / chunks_per_head, row = head / heads;
    const Chunk chunk = get_chunk<E>(static_cast<int>(task - head * chunks_per_head), half);
    const Chunk first = chunk.shifted(row * width + (head - row * heads) * 2 * half),
                second = first.shifted(half);
    const Chunk angle = chunk.shifted(row % length * int64_t{2} * half);
    const Real x = load(input, first), y = load(input, second);
    const Pair rotated = rotate({x, y}, load(table, angle), load(table, angle.shifted(half)) * direction);
    store(output, first, rotated.first);
    store(output, second, rotated.second);
  }

  E input, output;
  Fp32Elements<E> table;
  int64_t width;
  Index length, heads;
  int half;
  float direction;
};

}  // namespace
}  // namespace cuda

void Rope::run_on_cuda(GpuQueue& queue) const {
  const int64_t length = input.size(1), width = input.size(2);
  const int half = cuda::to_row_width(table.size(1)) / 2;
  const int64_t task_count = input.size(0) * length * heads * cuda::chunks_in(half);
  const bool can_specialize =
      task_count <= INT32_MAX && cuda::find_specialized_dtype({table.slice(1, {half, 2 * half})});
  cuda::dispatch_path(
      can_specialize ? cuda::find_specialized_dtype({input, output}) : std::nullopt, [&]<class E>(E) {
        using Index = cuda::Rotate<E>::Index;
        cuda::for_each_index(queue, task_count,
                             cuda::Rotate<E>{input, output, table, width, static_cast<Index>(length),
                                             static_cast<Index>(heads), half, inverse ? -1.0F : 1.0F});
      });
  const Range rest{heads * 2 * half, width};
  if (!is_in_place()) Copy{input.slice(2, rest), output.slice(2, rest)}.run_on_cuda(queue);
}

}  // namespace sherd::kernels
