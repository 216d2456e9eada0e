#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/loops.h"

namespace sherd::kernels::cuda {

/// The same chunk of one operand of an elementwise kernel.
struct Operand {
  Elements elements;
  Chunk chunk;
};

SHERD_FORMULA Real load(const Operand& operand) { return load(operand.elements, operand.chunk); }
SHERD_FORMULA void store(const Operand& operand, Real x) { store(operand.elements, operand.chunk, x); }

inline std::vector<Dimension> merge_operand_dimensions(std::span<const Tensor> operands) {
  std::vector<const Tensor*> addresses;
  for (const Tensor& operand : operands) addresses.push_back(&operand);
  return merge_dimensions(addresses);
}

template <size_t Count, class Body>
struct EachOperandChunk {
  SHERD_FORMULA void operator()(int64_t index) const {
    const int64_t row_chunks = chunks_in(dimensions[0].size);
    int64_t rest = ndim == 1 ? 0 : index / row_chunks;
    const Chunk chunk = Chunk::of(index - rest * row_chunks, dimensions[0].size);
    std::array<Operand, Count> operands;
#pragma unroll
    for (size_t i = 0; i < Count; ++i) {
      operands[i] = {elements[i],
                     {chunk.at * dimensions[0].strides[i], chunk.count, dimensions[0].strides[i]}};
    }
    for (int dim = 1; dim < ndim; ++dim) {
      const int64_t position = dim == ndim - 1 ? rest : rest % dimensions[dim].size;
      if (dim < ndim - 1) rest /= dimensions[dim].size;
#pragma unroll
      for (size_t i = 0; i < Count; ++i) operands[i].chunk.at += position * dimensions[dim].strides[i];
    }
    body(operands.data());
  }

  std::array<Elements, Count> elements;
  std::array<Dimension, Shape::kMaxDims> dimensions;
  int ndim;
  Body body;
};

/// Calls `body(const Operand*)` over tensors of one shape and any strides.
template <class Body, size_t Count>
void for_each_operand_chunk(GpuQueue& queue, const Body& body, const std::array<Tensor, Count>& operands) {
  if (operands.front().numel() == 0) return;
  const std::vector<Dimension> merged = merge_operand_dimensions(operands);
  EachOperandChunk<Count, Body> each{{}, {}, static_cast<int>(merged.size()), body};
  std::ranges::copy(operands, each.elements.begin());
  std::ranges::copy(merged, each.dimensions.begin());
  const int64_t width = merged.front().size;
  for_each_index(queue, operands.front().numel() / width * chunks_in(width), each);
}

// An elementwise `Function` has the constants `kInputs` and `kOutputs`, and a static member template
// `apply<Output>` from a `Reals<kInputs>` to a `Reals<kOutputs>`, where `Output` is the type of element
// pointer.

template <size_t Count>
using Reals = std::array<Real, Count>;

template <class Function>
struct GeneralMap {
  SHERD_FORMULA void operator()(const Operand* operands) const {
    Reals<Function::kInputs> inputs;
    unroll<Function::kInputs>([&](int i) { inputs[i] = load(operands[i]); });
    const auto outputs = Function::template apply<Elements>(inputs);
    unroll<Function::kOutputs>([&](int i) { store(operands[Function::kInputs + i], outputs[i]); });
  }
};

/// Operands that are matrices with contiguous rows.
struct MapLayout {
  uint32_t chunk_count, chunks_per_row;
  std::array<std::byte*, kMaxOperands> data;
  std::array<int64_t, kMaxOperands> row_strides;
};

inline constexpr int kMapChunksPerThread = 2;

template <class Function, class Input, class Output>
__global__ void __launch_bounds__(kThreads) map_specialized(const __grid_constant__ MapLayout layout) {
  constexpr int kInputs = Function::kInputs;
  const auto get_index = [](int slot) {
    return (blockIdx.x * kMapChunksPerThread + slot) * kThreads + threadIdx.x;
  };
  const auto locate = [&](int operand, uint32_t index) {
    const uint32_t row = index / layout.chunks_per_row;
    return Chunk{row * layout.row_strides[operand] + int64_t{index - row * layout.chunks_per_row} * kLanes};
  };
  std::array<std::array<Packed<Input>, kInputs>, kMapChunksPerThread> packed;
  unroll<kMapChunksPerThread>([&](int slot) {
    // Past the end it loads the last chunk and discards it, which keeps the loads free of branches.
    const uint32_t index = std::min(get_index(slot), layout.chunk_count - 1);
    unroll<kInputs>([&](int i) { packed[slot][i] = load_packed(Input(layout.data[i]), locate(i, index)); });
  });
  unroll<kMapChunksPerThread>([&](int slot) {
    const uint32_t index = std::min(get_index(slot), layout.chunk_count - 1);
    Reals<kInputs> inputs;
    unroll<kInputs>([&](int i) { inputs[i] = unpack(packed[slot][i]); });
    const auto outputs = Function::template apply<Output>(inputs);
    if (index != get_index(slot)) return;
    unroll<Function::kOutputs>(
        [&](int i) { store(Output(layout.data[kInputs + i]), locate(kInputs + i, index), outputs[i]); });
  });
}

/// Returns nothing unless all operands are bf16 or fp32 matrices of complete, aligned chunks.
inline std::optional<MapLayout> find_map_layout(std::span<const Tensor> operands) {
  const std::vector<Dimension> merged = merge_operand_dimensions(operands);
  const int64_t chunk_count = operands.front().numel() / kLanes;
  if (merged.size() > 2 || merged[0].size % kLanes != 0 || chunk_count > INT32_MAX) return std::nullopt;
  MapLayout layout{static_cast<uint32_t>(chunk_count), static_cast<uint32_t>(merged[0].size / kLanes)};
  for (size_t i = 0; i < operands.size(); ++i) {
    layout.data[i] = operands[i].data();
    layout.row_strides[i] = merged.size() == 2 ? merged[1].strides[i] : 0;
    if (operands[i].dtype() == fp16 || merged[0].strides[i] != 1 || layout.row_strides[i] % kLanes != 0 ||
        sherd::cuda::alignment_of(layout.data[i]) < 16)
      return std::nullopt;
  }
  return layout;
}

/// Applies `Function` to floating-point tensors of one shape and any strides: its inputs, then its outputs.
/// With `Converts`, there are also specialized kernels whose inputs and outputs differ in dtype.
template <class Function, bool Converts = false>
void map(GpuQueue& queue, const std::array<Tensor, Function::kInputs + Function::kOutputs>& operands) {
  if (operands.front().numel() == 0) return;
  const DType dtype = operands.front().dtype();
  const bool has_one_dtype = std::ranges::count(operands, dtype, &Tensor::dtype) == std::ssize(operands);
  static_assert(!Converts || Function::kInputs + Function::kOutputs == 2);
  const std::optional<MapLayout> layout =
      has_one_dtype || Converts ? find_map_layout(operands) : std::nullopt;
  dispatch_path(layout ? std::optional(dtype) : std::nullopt, [&]<class Input>(Input) {
    if constexpr (kIsSpecialized<Input>) {
      using Converted = AlignedElements<kIsBf16<Input> != Converts ? bf16 : fp32>;
      launch(queue,
             has_one_dtype ? map_specialized<Function, Input, Input>
                           : map_specialized<Function, Input, Converted>,
             ceil_div(layout->chunk_count, kMapChunksPerThread * kThreads), kThreads, *layout);
    } else {
      for_each_operand_chunk(queue, GeneralMap<Function>(), operands);
    }
  });
}

}  // namespace sherd::kernels::cuda
