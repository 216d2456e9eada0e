#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/segments.cuh"

namespace sherd::kernels {
namespace cuda {
namespace {

constexpr int kChunksPerThread = 4, kElementsPerBlock = kChunksPerThread * kThreads * kLanes;

struct Vector {
  Elements elements;
  int64_t size;
};

// A pass reduces `get_term(x, index of the vector)`, and stores `finish(total, index of the vector)`.

struct TwoNormPass {
  static constexpr ReduceOp kOp = ReduceOp::sum;
  static SHERD_FORMULA Real get_term(Real x, int /*vector*/) { return x * x; }
  static SHERD_FORMULA float finish(float total, int /*vector*/) { return sqrtf(total); }
};

struct MaxNormPass {
  static constexpr ReduceOp kOp = ReduceOp::max;
  static SHERD_FORMULA Real get_term(Real x, int /*vector*/) { return abs(x); }
  static SHERD_FORMULA float finish(float total, int /*vector*/) { return total; }
};

/// Follows a `MaxNormPass`.
struct PowerNormPass {
  static constexpr ReduceOp kOp = ReduceOp::sum;
  SHERD_FORMULA Real get_term(Real x, int vector) const { return relative_power(x, maxima[vector], p); }
  SHERD_FORMULA float finish(float total, int vector) const {
    const float maximum = maxima[vector];
    return maximum == 0 || !std::isfinite(maximum) ? maximum : maximum * powf(total, 1 / p);
  }

  const float* maxima;
  float p;
};

/// All terms are at least zero, and that of a zero is zero, so chunks past the end count as zeros.
template <class E, class Pass>
__global__ void __launch_bounds__(kThreads)
    reduce_vector_parts(const __grid_constant__ SegmentTable<Vector> table, Pass pass, float* partials) {
  const int block = static_cast<int>(blockIdx.x), vector = table.find_segment(block);
  const int64_t first = int64_t{block - table.first_blocks[vector]} * kElementsPerBlock;
  const auto width =
      static_cast<int>(std::min(table.segments[vector].size - first, int64_t{kElementsPerBlock}));
  const E part = specialize<E>(table.segments[vector].elements) + first;
  std::array<Real, kChunksPerThread> values;
  unroll<kChunksPerThread>([&](int slot) {
    const int index = slot * kThreads + thread_index();
    if (index * kLanes < width) values[slot] = load(part, get_chunk<E>(index, width));
  });
  Real total = 0.0F;
  unroll<kChunksPerThread>(
      [&](int slot) { total = fold<Pass::kOp>(total, pass.get_term(values[slot], vector)); });
  const float result = RowTeam::of_block().reduce<Pass::kOp>(over_lanes<Pass::kOp>(total));
  if (thread_index() == 0) partials[block] = result;
}

template <class Pass>
__global__ void __launch_bounds__(kMaxBlockThreads)
    finish_vector_norms(const __grid_constant__ SegmentTable<Vector> table, Pass pass, const float* partials,
                        float* norms) {
  const int vector = static_cast<int>(blockIdx.x);
  float total = 0;
  for (int i = table.first_blocks[vector] + thread_index(); i < table.first_blocks[vector + 1];
       i += block_size())
    total = fold<Pass::kOp>(total, partials[i]);
  total = RowTeam::of_block().reduce<Pass::kOp>(total);
  if (thread_index() == 0) norms[vector] = pass.finish(total, vector);
}

template <class E, class Pass>
void run_pass(GpuQueue& queue, const SegmentTable<Vector>& table, const Pass& pass, float* norms) {
  const Tensor partials = Tensor::empty({table.get_block_count()}, fp32);
  launch(queue, reduce_vector_parts<E, Pass>, partials.numel(), kThreads, table, pass,
         partials.data<float>());
  launch(queue, finish_vector_norms<Pass>, table.count, threads_for_row(partials.numel()), table, pass,
         partials.data<const float>(), norms);
}

}  // namespace
}  // namespace cuda

void VectorNorms::run_on_cuda(GpuQueue& queue) const {
  std::vector<cuda::Vector> vectors;
  vectors.reserve(inputs.size());
  for (const Tensor& input : inputs) vectors.push_back({input, input ? input.numel() : 0});
  cuda::for_each_segment_table(vectors, cuda::kElementsPerBlock, [&](const auto& table, int64_t first) {
    float* const norms = output.data<float>() + first;
    if (p == 2) {
      cuda::dispatch_path(cuda::find_specialized_dtype(inputs),
                          [&]<class E>(E) { cuda::run_pass<E>(queue, table, cuda::TwoNormPass(), norms); });
      return;
    }
    cuda::run_pass<cuda::Elements>(queue, table, cuda::MaxNormPass(), norms);
    if (!std::isinf(p)) cuda::run_pass<cuda::Elements>(queue, table, cuda::PowerNormPass{norms, p}, norms);
  });
}

}  // namespace sherd::kernels
