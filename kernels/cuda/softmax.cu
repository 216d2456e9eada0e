#include <cfloat>

#include "kernels/cuda/rows.cuh"
#include "kernels/softmax.h"

namespace sherd::kernels {
namespace cuda {

// NOLINTNEXTLINE(modernize-avoid-c-arrays): CUDA's only form of dynamic shared memory
extern __shared__ uint4 dynamic_shared_memory[];

namespace {

template <class E>
constexpr int kChunksInFlight = kIsSpecialized<E> ? 64 / sizeof(Packed<E>) : 1;

template <class E>
SHERD_FORMULA Real exponentiate(Real x) {
  return evaluate_curve<UnaryOp::exp, E>(x).value;
}

/// The denominator of a softmax, from one pass: the sum is rescaled whenever the maximum rises.
struct Normalizer {
  template <class E>
  SHERD_FORMULA void add(Real x) {
    float next = maximum;
    for_each_lane([&](int lane) { next = fmaxf(next, x[lane]); });  // a NaN stays in the sum
    sum = sum * exponentiate<E>(maximum - next)[0] + over_lanes<ReduceOp::sum>(exponentiate<E>(x - next));
    maximum = next;
  }

  SHERD_FORMULA Normalizer reduce_over_block() const {
    const float row_maximum = RowTeam::of_block().reduce<ReduceOp::max>(maximum);
    return {row_maximum, RowTeam::of_block().reduce(sum * expf(maximum - row_maximum))};
  }

  float maximum = -FLT_MAX;
  /// Of exp(x - maximum).
  float sum = 0;
};

/// Calls `visit(index, packed chunk)` on this thread's share of a row's complete chunks from `begin` to
/// `end`.
template <class E, class Visit>
SHERD_FORMULA void stream_chunks(E row, int begin, int end, const Visit& visit) {
  constexpr int kCount = kChunksInFlight<E>;
#pragma unroll 1
  for (int first = begin + thread_index(); first < end; first += kCount * block_size()) {
    std::array<Packed<E>, kCount> packed;
    unroll<kCount>([&](int slot) {
      if (const int index = first + slot * block_size(); index < end)
        packed[slot] = load_packed(row, {index * kLanes});
    });
    unroll<kCount>([&](int slot) {
      if (const int index = first + slot * block_size(); index < end) visit(index, packed[slot]);
    });
  }
}

template <class E>
struct SoftmaxRow {
  SHERD_FORMULA void operator()(int64_t row) const {
    const int64_t first = row * width;
    Normalizer normalizer;
    for_own_chunks(width, [&](Chunk chunk) {
      normalizer.add<E>(chunk.pad(load(input, chunk.shifted(first)), -kInfinity));
    });
    normalizer = normalizer.reduce_over_block();
    const float log_sum = logf(normalizer.sum), inverse_sum = 1 / normalizer.sum;
    for_own_chunks(width, [&](Chunk chunk) {
      const Real shifted = load(input, chunk.shifted(first)) - normalizer.maximum;
      store(output, chunk.shifted(first),
            logarithm ? shifted - log_sum : exponentiate<E>(shifted) * inverse_sum);
    });
  }

  E input, output;
  int64_t width;
  bool logarithm;
};

template <class E>
struct SoftmaxBackwardRow {
  SHERD_FORMULA void operator()(int64_t row) const {
    const int64_t first = row * width;
    const float shared = over_row(width, [&](Chunk chunk) {
      const Real upstream = load(d_output, chunk.shifted(first));
      return logarithm ? upstream : upstream * load(output, chunk.shifted(first));
    });
    for_own_chunks(width, [&](Chunk chunk) {
      const Real y = load(output, chunk.shifted(first)), upstream = load(d_output, chunk.shifted(first));
      store(d_input, chunk.shifted(first),
            logarithm ? upstream - exponentiate<E>(y) * shared : y * (upstream - shared));
    });
  }

  E output, d_output, d_input;
  int64_t width;
  bool logarithm;
};

template <class E>
struct CrossEntropyArguments {
  E logits, d_logits;
  const int32_t* targets;
  float* losses;
  const float* d_losses;
  int64_t stride, d_loss_stride;
  int class_count;
  /// How many of a row's chunks are cached in shared memory for the second pass. It reads the others again,
  /// mostly from the L2 cache.
  int cached_count;
  IndexCheck check;
};

SHERD_FORMULA void fill_row(Elements row, int width, float value) {
  for_own_chunks(width, [&](Chunk chunk) { store(row, chunk, value); });
}

/// A block takes a row. Its last `class_count % kLanes` elements take the general path, on one thread.
template <class E>
__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    cross_entropy_rows(const __grid_constant__ CrossEntropyArguments<E> arguments) {
  const int64_t row = block_index();
  const E logits = arguments.logits + row * arguments.stride;
  const E d_logits = arguments.d_logits ? arguments.d_logits + row * arguments.stride : E();
  const int chunk_count = arguments.class_count / kLanes;
  const Chunk tail{chunk_count * kLanes, arguments.class_count % kLanes};
  const bool has_tail = thread_index() == 0 && tail.count > 0;
  const int32_t target = arguments.targets[row];
  if (target == kIgnoredTarget || !arguments.check.passes(target)) {
    // The NaNs keep the step from being applied before the host hears of the fault.
    const float filler = target == kIgnoredTarget ? 0 : NAN;
    if (thread_index() == 0) arguments.losses[row] = filler;
    if (d_logits) fill_row(d_logits, arguments.class_count, filler);
    return;
  }

  auto* const cache = reinterpret_cast<Packed<E>*>(dynamic_shared_memory);
  const float target_logit = thread_index() == 0 ? load_one(logits, target) : 0;
  const Real tail_logits = has_tail ? tail.pad(load(Elements(logits), tail), -kInfinity) : -kInfinity;
  Normalizer normalizer;
  if (has_tail) normalizer.add<E>(tail_logits);
  stream_chunks(logits, 0, chunk_count, [&](int index, const Packed<E>& packed) {
    if (index < arguments.cached_count) cache[index] = packed;
    normalizer.add<E>(unpack(packed));
  });
  normalizer = normalizer.reduce_over_block();
  if (thread_index() == 0) arguments.losses[row] = logf(normalizer.sum) + (normalizer.maximum - target_logit);
  if (!d_logits) return;

  const float scale = arguments.d_losses[row * arguments.d_loss_stride] / normalizer.sum;
  const auto get_gradient = [&](int index, Real x) {
    Real terms = exponentiate<E>(x - normalizer.maximum);
    if (index == target / kLanes)
      for_each_lane([&](int lane) { terms[lane] -= lane == target % kLanes ? normalizer.sum : 0; });
    return terms * scale;
  };
  const auto write_gradient = [&](int index, const Packed<E>& packed) {
    store(d_logits, {index * kLanes}, get_gradient(index, unpack(packed)));
  };
  if (has_tail) store(Elements(d_logits), tail, get_gradient(chunk_count, tail_logits));
  stream_chunks(logits, arguments.cached_count, chunk_count, write_gradient);
  // Each thread reads only the chunks that it cached, so this needs no barrier.
#pragma unroll 2
  for (int index = thread_index(); index < arguments.cached_count; index += block_size())
    write_gradient(index, cache[index]);
}

template <class E>
void launch_cross_entropy(GpuQueue& queue, const CrossEntropy& kernel) {
  constexpr int64_t kStaticSharedBytes = 1024;
  const int class_count = to_row_width(kernel.logits.size(1));
  const int64_t capacity = Queue::of(queue).context().max_shared_bytes - kStaticSharedBytes;
  const int64_t cached_count =
      kernel.d_logits ? std::min<int64_t>(class_count / kLanes, capacity / sizeof(Packed<E>)) : 0;
  const auto shared_bytes = static_cast<int64_t>(cached_count * sizeof(Packed<E>));
  // A block that has a multiprocessor to itself needs more threads to keep as many loads in flight.
  const int threads =
      shared_bytes > capacity / 2 ? kMaxBlockThreads : threads_for_row(class_count / kChunksInFlight<E>);
  sherd::cuda::check(cudaFuncSetAttribute(cross_entropy_rows<E>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(capacity)));
  launch(queue, cross_entropy_rows<E>, kernel.logits.size(0), {threads, shared_bytes},
         CrossEntropyArguments<E>{kernel.logits,
                                  kernel.d_logits,
                                  kernel.targets.data<int32_t>(),
                                  kernel.losses.data<float>(),
                                  kernel.d_losses.data<float>(),
                                  kernel.logits.strides()[0],
                                  kernel.d_losses ? kernel.d_losses.strides()[0] : 0,
                                  class_count,
                                  static_cast<int>(cached_count),
                                  {queue, kBadTarget, class_count}});
}

}  // namespace
}  // namespace cuda

void Softmax::run_on_cuda(GpuQueue& queue) const {
  cuda::dispatch_path(cuda::find_specialized_dtype({input, output}), [&]<class E>(E) {
    cuda::for_each_row(queue, input.size(0), input.size(1),
                       cuda::SoftmaxRow<E>{input, output, input.size(1), logarithm});
  });
}

void SoftmaxBackward::run_on_cuda(GpuQueue& queue) const {
  cuda::dispatch_path(cuda::find_specialized_dtype({output, d_output, d_input}), [&]<class E>(E) {
    cuda::for_each_row(queue, output.size(0), output.size(1),
                       cuda::SoftmaxBackwardRow<E>{output, d_output, d_input, output.size(1), logarithm});
  });
}

void CrossEntropy::run_on_cuda(GpuQueue& queue) const {
  const Range complete_chunks{0, logits.size(1) / cuda::kLanes * cuda::kLanes};
  const std::optional<DType> dtype = cuda::find_specialized_dtype({logits.slice(1, complete_chunks)});
  const bool is_output_aligned = sherd::cuda::alignment_of(d_logits.data()) >= 16;
  cuda::dispatch_path(is_output_aligned ? dtype : std::nullopt,
                      [&]<class E>(E) { cuda::launch_cross_entropy<E>(queue, *this); });
}

}  // namespace sherd::kernels
