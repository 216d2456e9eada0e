#include "kernels/cuda/columns.cuh"
#include "kernels/loops.h"

namespace sherd::kernels {
namespace cuda {
namespace {

template <class E>
struct Itself {
  static constexpr int kRowsInFlight = kIsSpecialized<E> ? 64 / sizeof(Packed<E>) : 1;

  SHERD_FORMULA Real operator()(Chunk element) const { return load(input, element); }
  SHERD_FORMULA Packed<E> fetch(Chunk element) const { return load_packed(input, element); }
  static SHERD_FORMULA Pair finish(Chunk /*element*/, const Packed<E>& packed) {
    return {unpack(packed), 0.0F};
  }

  E input;
};

/// A block takes one part of one row.
template <ReduceOp Op, class Term>
struct ReducePart {
  SHERD_FORMULA void operator()(int64_t task) const {
    const int64_t begin = task % parts * part_width, first = task / parts * width + begin;
    const float result = over_row<Op>(std::min(part_width, width - begin),
                                      [&](Chunk chunk) { return term(chunk.shifted(first)); });
    if (thread_index() == 0) store_one(output, task, accumulate ? load_one(output, task) + result : result);
  }

  Term term;
  Elements output;
  bool accumulate;
  int64_t width, part_width, parts;
};

/// Reduces `term(chunk of the matrix)` along each row.
template <ReduceOp Op, class Term>
void reduce_rows(GpuQueue& queue, int64_t rows, int64_t width, const Term& term, const Destination& output) {
  constexpr int64_t kWidestPart = 8 * kMostRowThreads * kLanes;
  const int64_t parts = std::max<int64_t>(1, ceil_div(width, kWidestPart));
  const Destination first = parts == 1 ? output : Destination{Tensor::empty({rows, parts, 1}, fp32)};
  for_each_row(queue, rows * parts, width,
               ReducePart<Op, Term>{term, first.tensor, first.accumulate, width, kWidestPart, parts});
  if (parts > 1) Reduce{Op, first.tensor, output}.run_on_cuda(queue);
}

struct PartialOutput {
  Elements elements;
  bool accumulate;
};

/// Bands are narrow, so that few columns still take many blocks.
constexpr int kPartialLineThreads = 4;

template <ReduceOp Op>
__global__ void __launch_bounds__(kThreads)
    reduce_partial_bands(Elements partials, int output_count, int part_count, int width,
                         const __grid_constant__ std::array<PartialOutput, kMaxPartialOutputs> outputs) {
  const auto band_count = static_cast<uint32_t>(ceil_div(chunks_in(width), kPartialLineThreads));
  const uint32_t task = blockIdx.x / band_count;
  const PartialOutput& output = outputs[task % output_count];
  if (!output.elements) return;
  const uint32_t index = blockIdx.x % band_count * kPartialLineThreads + threadIdx.x % kPartialLineThreads;
  const bool has_columns = index < chunks_in(width);
  const Chunk columns = Chunk::of(has_columns ? index : 0, width);
  const auto reduce_parts = [&](auto elements) {
    Real total = kNeutral<Op>;
#pragma unroll 4
    for (int part = thread_index() / kPartialLineThreads; part < part_count;
         part += kThreads / kPartialLineThreads)
      total = fold<Op>(total, load(elements, columns.shifted((int64_t{task} * part_count + part) * width)));
    return total;
  };
  const Real total = over_lines<Op>(
      width % kLanes == 0 ? reduce_parts(AlignedElements<fp32>(partials.data)) : reduce_parts(partials),
      kPartialLineThreads);
  if (has_columns && thread_index() < kPartialLineThreads)
    store(output.elements, columns.shifted(int64_t{task / output_count} * width), total, output.accumulate);
}

struct AddParts {
  SHERD_FORMULA void operator()(Chunk chunk) const {
    Real total = load(parts, chunk);
    for (int64_t part = 1; part < count; ++part) total += load(parts, chunk.shifted(part * size));
    store(sum, chunk, total * scale, accumulate);
  }

  Elements parts, sum;
  int64_t count, size;
  float scale;
  bool accumulate;
};

}  // namespace
}  // namespace cuda

void cuda::reduce_partials(GpuQueue& queue, ReduceOp op, const Tensor& partials,
                           const std::array<Destination, kMaxPartialOutputs>& outputs) {
  if (std::ranges::none_of(outputs, &Destination::operator bool)) return;
  std::array<PartialOutput, kMaxPartialOutputs> targets;
  std::ranges::transform(outputs, targets.begin(), [](const Destination& output) {
    return PartialOutput{output.tensor, output.accumulate};
  });
  const int width = to_row_width(partials.size(3));
  launch(queue,
         op == ReduceOp::sum ? reduce_partial_bands<ReduceOp::sum> : reduce_partial_bands<ReduceOp::max>,
         partials.size(0) * partials.size(1) * ceil_div(chunks_in(width), kPartialLineThreads), kThreads,
         Elements(partials), static_cast<int>(partials.size(1)), static_cast<int>(partials.size(2)), width,
         targets);
}

void Reduce::run_on_cuda(GpuQueue& queue) const {
  const bool reduces_rows = input.size(2) == 1;
  const Tensor matrix = reduces_rows ? input.view(input.shape().without(2)) : input;
  with_constant<ReduceOp::max>(op, [&]<class Op>(Op) {
    cuda::dispatch_path(cuda::find_specialized_dtype({matrix}), [&]<class E>(E) {
      const cuda::Itself<E> term{input};
      if (reduces_rows) {
        cuda::reduce_rows<Op::value>(queue, input.size(0), input.size(1), term, output);
      } else {
        cuda::reduce_columns<Op::value, 1>(queue, input.shape(), term, output);
      }
    });
  });
}

void SumParts::run_on_cuda(GpuQueue& queue) const {
  cuda::for_each_chunk(
      queue, parts.size(1),
      cuda::AddParts{parts, sum.tensor, parts.size(0), parts.size(1), scale, sum.accumulate});
}

}  // namespace sherd::kernels
