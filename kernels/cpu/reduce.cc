#include "kernels/reduce.h"

#include <numeric>
#include <vector>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

/// Floats are summed in blocks of at most this many, and the blocks in double precision.
constexpr int64_t kBlock = 4096;

template <class Term>
double long_sum(Elements row, int64_t count, Term term) {
  std::vector<double> sums(ceil_div(count, kBlock));
  parallel_for(std::ssize(sums), kBlock, [&](Range blocks) HWY_ATTR {
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Elements part = row + block * kBlock;
      sums[block] = sum_over(std::min(kBlock, count - block * kBlock),
                             [&](Chunk chunk) HWY_ATTR { return term(load(part, chunk)); });
    }
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class Term>
float greatest(Elements row, int64_t count, Term term) {
  Real peak = -kInfinity;
  for_each_chunk(
      count, [&](Chunk chunk) HWY_ATTR { peak = max(peak, chunk.pad(term(load(row, chunk)), -kInfinity)); });
  return max_of(peak);
}

float reduce_row(ReduceOp op, Elements row, int64_t count) {
  const auto itself = [](Real x) HWY_ATTR { return x; };
  if (op == ReduceOp::max) return greatest(row, count, itself);
  if (count > kBlock) return static_cast<float>(long_sum(row, count, itself));
  return sum_over(count, [&](Chunk chunk) HWY_ATTR { return load(row, chunk); });
}

/// Reduces `width` neighbouring columns of a matrix whose rows are `stride` apart.
void reduce_columns(ReduceOp op, Elements matrix, int64_t rows, int64_t stride, int64_t width,
                    float* totals) {
  std::fill_n(totals, width, op == ReduceOp::sum ? 0 : -kInfinity);
  for (int64_t index = 0; index < rows; ++index) {
    const Elements row = matrix + index * stride;
    // A band's rows are too short for the CPU to fetch the next by itself.
    const Elements ahead = matrix + std::min(index + 4, rows - 1) * stride;
    for_each_chunk(width, [&](Chunk chunk) HWY_ATTR {
      __builtin_prefetch((ahead + chunk.at).data);
      const Real total = load(totals, chunk), x = load(row, chunk);
      store(totals, chunk, op == ReduceOp::sum ? total + x : max(total, x));
    });
  }
}

void reduce(const Reduce& kernel) {
  const int64_t outer = kernel.input.size(0), count = kernel.input.size(1), inner = kernel.input.size(2);
  if (inner == 0) return;
  const int64_t widest = std::min(kBlock, round_up(ceil_div(inner, thread_count()), kLanes));
  const int64_t bands = ceil_div(inner, widest);
  parallel_for(outer * bands, count * std::min(inner, widest), [&](Range tasks) HWY_ATTR {
    const Scratch scratch(widest);
    float* const totals = scratch.floats();
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t matrix = task / bands, column = task % bands * widest;
      const int64_t width = std::min(widest, inner - column);
      const Elements input = Elements(kernel.input) + (matrix * count * inner + column);
      if (inner == 1) {
        totals[0] = reduce_row(kernel.op, input, count);
      } else {
        reduce_columns(kernel.op, input, count, inner, width, totals);
      }
      const Elements output = Elements(kernel.output.tensor) + (matrix * inner + column);
      for_each_chunk(width, [&](Chunk chunk) HWY_ATTR {
        store(output, chunk, load(totals, chunk), kernel.output.accumulate);
      });
    }
  });
}

double norm_of(Elements input, int64_t count, float p) {
  if (p == 2) return std::sqrt(long_sum(input, count, [](Real x) HWY_ATTR { return x * x; }));
  const float largest = count == 0 ? 0 : greatest(input, count, [](Real x) HWY_ATTR { return abs(x); });
  if (std::isinf(p) || largest == 0 || !std::isfinite(largest)) return largest;
  const auto power = [=](Real x) HWY_ATTR { return relative_power(x, largest, p); };
  return largest * std::pow(long_sum(input, count, power), 1.0 / p);
}

void vector_norms(const VectorNorms& kernel) {
  for (float* norm = kernel.output.data<float>(); const Tensor& input : kernel.inputs)
    *norm++ = input ? static_cast<float>(norm_of(input, input.numel(), kernel.p)) : 0;
}

void sum_parts(Parts parts, DType dtype, float* sum, int64_t count, float scale, bool accumulate) {
  for_each_flat_chunk(count, [=](Chunk chunk) HWY_ATTR {
    const auto part = [&](size_t rank)
                          HWY_ATTR { return load({const_cast<std::byte*>(parts[rank]), dtype}, chunk); };
    Real total = part(0);
    for (size_t rank = 1; rank < parts.size(); ++rank) total += part(rank);
    store(sum, chunk, total * scale, accumulate);
  });
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(Reduce, reduce)
SHERD_CPU_KERNEL(VectorNorms, vector_norms)
HWY_EXPORT(sum_parts);

Communicator::Summer rank_order_sum(DType dtype, float scale, bool accumulate) {
  const auto on_cpu = [=](Parts parts, std::byte* sum, int64_t count) {
    HWY_DYNAMIC_DISPATCH(sum_parts)(parts, dtype, reinterpret_cast<float*>(sum), count, scale, accumulate);
  };
  const auto on_gpu = [=](GpuQueue& queue, const Tensor& parts, const Tensor& sum) {
    SumParts{parts, {sum, accumulate}, scale}.run_on_cuda(queue);
  };
  return {on_cpu, on_gpu, scale == 1 && !accumulate};
}

}  // namespace sherd::kernels
#endif
