#pragma once

#include "kernels/kernel.h"

namespace sherd::kernels {

enum class ReduceOp : uint8_t { sum, max };

/// Reduces the middle dimension. Only a sum may accumulate.
struct Reduce {
  ReduceOp op;
  Tensor input;        // [outer, count, inner]
  Destination output;  // outer * inner elements

  Access access() const { return {{input}, {output.tensor}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Sums the rows of a contiguous tensor of [..., width].
inline Reduce make_row_sum(const Tensor& input, const Destination& output) {
  return {ReduceOp::sum, input.view({1, input.as_rows().size(0), input.size(-1)}), output};
}

/// The p-norm of each input, for any p > 0 or infinity. It is not finite if an element is not, and zero for
/// an undefined input.
struct VectorNorms {
  std::vector<Tensor> inputs;
  Tensor output;  // fp32, an element for each input
  float p = 2;

  Access access() const { return {inputs, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// A GPU's part of `rank_order_sum`.
struct SumParts {
  Tensor parts;  // [ranks, count]
  Destination sum;
  float scale;

  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// What a communicator sums with: adds the ranks' elements, of `dtype`, in rank order, multiplies by
/// `scale`, and overwrites or adds to the fp32 result. The fixed order gives the same bits on any CPU
/// transport. Between GPUs, NCCL has done the adding, in an order of its own.
Communicator::Summer rank_order_sum(DType dtype, float scale, bool accumulate);

}  // namespace sherd::kernels
