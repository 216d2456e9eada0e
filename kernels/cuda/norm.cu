#include "kernels/cuda/columns.cuh"
#include "kernels/norm.h"

// A thread keeps its chunks of a row in registers. On the general path, which takes any width, it keeps only
// the first, and loads the others again for each pass.
namespace sherd::kernels {
namespace cuda {
namespace {

template <class E>
struct NormalizeRow {
  static constexpr int kCachedCount = kIsSpecialized<E> ? 4 : 1;

  SHERD_FORMULA void operator()(int64_t row, RowTeam team) const {
    const int64_t first = row * width;
    const int chunk_count = row < row_count ? static_cast<int>(chunks_in(width)) : 0;
    const auto for_each_cached = [&](const auto& visit) {
      unroll<kCachedCount>([&](int slot) {
        if (const int index = team.rank + slot * team.size; index < chunk_count)
          visit(slot, get_chunk<E>(index, width));
      });
    };
    const auto add_residual = [&](Real x, Real term) { return rounded(x + term, Elements(sum).dtype); };

    std::array<Packed<E>, kCachedCount> inputs{}, residuals{};
    for_each_cached([&](int slot, Chunk chunk) { inputs[slot] = load_packed(input + first, chunk); });
    if (residual)
      for_each_cached([&](int slot, Chunk chunk) { residuals[slot] = load_packed(residual + first, chunk); });
    std::array<Real, kCachedCount> cached;
    unroll<kCachedCount>([&](int slot) { cached[slot] = unpack(inputs[slot]); });
    if (residual)
      unroll<kCachedCount>(
          [&](int slot) { cached[slot] = add_residual(cached[slot], unpack(residuals[slot])); });

    const auto for_each_value = [&](const auto& visit) {
      for_each_cached([&](int slot, Chunk chunk) { visit(chunk, cached[slot]); });
      if constexpr (!kIsSpecialized<E>) {
        for (int index = team.rank + team.size; index < chunk_count; index += team.size) {
          const Chunk chunk = Chunk::of(index, width);
          const Real x = load(input + first, chunk);
          visit(chunk, residual ? add_residual(x, load(residual + first, chunk)) : x);
        }
      }
    };
    const auto compute_mean = [&](const auto& get_term) {
      Real total = 0.0F;
      for_each_value([&](Chunk chunk, Real x) { total += chunk.pad(get_term(x), 0); });
      return team.reduce(over_lanes<ReduceOp::sum>(total)) / static_cast<float>(width);
    };
    const float mean = centered ? compute_mean([](Real x) { return x; }) : 0;
    const float scale = 1 / sqrtf(compute_mean([&](Real x) { return (x - mean) * (x - mean); }) + epsilon);
    if (team.rank == 0 && row < row_count) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = scale;
    }
    for_each_value([&](Chunk chunk, Real x) {
      const Real gain = load(weight, chunk), offset = bias ? load(bias, chunk) : 0.0F;
      if (residual) store(sum + first, chunk, x);
      store(output + first, chunk, (x - mean) * scale * gain + offset);
    });
  }

  E input, residual, weight, bias, sum, output;
  float* statistics;
  int64_t row_count;
  int width;
  float epsilon;
  bool centered;
};

/// The sums over rows: the gradients of the weight and the bias, and `NormBackward::row_sum`.
enum SumIndex : uint8_t { kWeightSum, kBiasSum, kInputSum, kSumCount };

template <class E>
struct NormGradientOperands {
  E input, weight, d_output, d_sum, d_input;
  const float* statistics;
  Fp32Elements<E> partials;  // [kSumCount, blocks, width]
  int64_t row_count;
  int width;
  bool centered;
};

/// One chunk of one row.
template <class E>
struct NormGradientTerms {
  SHERD_FORMULA void fetch(const NormGradientOperands<E>& operands, Chunk element) {
    input = load_packed(operands.input, element);
    d_output = load_packed(operands.d_output, element);
    if (operands.d_sum) d_sum = load_packed(operands.d_sum, element);
  }

  Packed<E> input{}, d_output{}, d_sum{};
};

/// A grid-stride loop over groups of `Rows` rows, of which each thread keeps `Chunks` chunks. Each block
/// writes its partial sums to its own rows of `partials`.
template <class E, int Rows, int Chunks>
struct NormGradientBlock {
  using Terms = NormGradientTerms<E>;
  static_assert(kIsSpecialized<E> || (Rows == 1 && Chunks == 1));

  template <class Visit>
  SHERD_FORMULA void for_each_cached(const Visit& visit) const {
    unroll<Chunks>([&](int slot) {
      if (const int index = thread_index() + slot * block_size(); index * kLanes < operands.width)
        visit(slot, get_chunk<E>(index, operands.width));
    });
  }

  /// Calls `visit(chunk, terms, weight, add)` on this thread's chunks of a row. `add(index, term)` adds to a
  /// sum.
  template <class Visit>
  SHERD_FORMULA void for_each_chunk(int64_t row, const std::array<Terms, Chunks>& cached,
                                    const Visit& visit) {
    for_each_cached([&](int slot, Chunk chunk) {
      visit(chunk, cached[slot], unpack(weights[slot]),
            [&](SumIndex index, Real term) { sums[slot][index] += term; });
    });
    if constexpr (!kIsSpecialized<E>) {
      for (int index = thread_index() + block_size(); index * kLanes < operands.width;
           index += block_size()) {
        const Chunk chunk = Chunk::of(index, operands.width);
        Terms terms;
        terms.fetch(operands, chunk.shifted(row * operands.width));
        visit(chunk, terms, load(operands.weight, chunk),
              [&](SumIndex sum, Real term) { store(get_partial(sum), chunk, term, row != block_index()); });
      }
    }
  }

  SHERD_FORMULA Fp32Elements<E> get_partial(int index) const {
    return operands.partials + (int64_t{index} * gridDim.x + block_index()) * operands.width;
  }

  SHERD_FORMULA void differentiate_rows(int64_t first_row) {
    std::array<std::array<Terms, Chunks>, Rows> cached;
    std::array<float, Rows> means, scales;
    unroll<Rows>([&](int i) {
      // Past the end it loads the last row and discards it, which keeps the loads free of branches.
      const int64_t row = std::min(first_row + i, operands.row_count - 1);
      for_each_cached([&](int slot, Chunk chunk) {
        cached[i][slot].fetch(operands, chunk.shifted(row * operands.width));
      });
      means[i] = operands.statistics[2 * row];
      scales[i] = operands.statistics[2 * row + 1];
    });
    const auto for_each_row_chunk = [&](const auto& visit) {
      unroll<Rows>([&](int i) {
        if (first_row + i >= operands.row_count) return;
        for_each_chunk(first_row + i, cached[i],
                       [&](Chunk chunk, const Terms& terms, Real weight, const auto& add) {
                         visit(i, chunk, terms, (unpack(terms.input) - means[i]) * scales[i],
                               unpack(terms.d_output) * weight, add);
                       });
      });
    };

    std::array<float, 2 * Rows> totals{};
    for_each_row_chunk(
        [&](int i, Chunk /*chunk*/, const Terms& terms, Real normalized, Real d_normalized, const auto& add) {
          totals[2 * i] += over_lanes<ReduceOp::sum>(d_normalized);
          totals[2 * i + 1] += over_lanes<ReduceOp::sum>(d_normalized * normalized);
          add(kWeightSum, unpack(terms.d_output) * normalized);
          add(kBiasSum, unpack(terms.d_output));
        });
    totals = RowTeam::of_block().reduce<ReduceOp::sum>(totals);
    const float inverse_width = 1 / static_cast<float>(operands.width);
    for_each_row_chunk(
        [&](int i, Chunk chunk, const Terms& terms, Real normalized, Real d_normalized, const auto& add) {
          const float gradient_mean = operands.centered ? totals[2 * i] * inverse_width : 0;
          const Real d_input =
              unpack(terms.d_sum) + differentiate_norm(d_normalized, normalized, gradient_mean,
                                                       totals[2 * i + 1] * inverse_width, scales[i]);
          store(operands.d_input, chunk.shifted((first_row + i) * operands.width), d_input);
          add(kInputSum, d_input);
        });
  }

  SHERD_FORMULA void run() {
    for_each_cached([&](int slot, Chunk chunk) { weights[slot] = load_packed(operands.weight, chunk); });
#pragma unroll 1
    for (int64_t row = block_index() * Rows; row < operands.row_count; row += int64_t{Rows} * gridDim.x)
      differentiate_rows(row);
    for_each_cached([&](int slot, Chunk chunk) {
      unroll<kSumCount>([&](int index) { store(get_partial(index), chunk, sums[slot][index]); });
    });
  }

  const NormGradientOperands<E>& operands;
  std::array<Packed<E>, Chunks> weights{};
  std::array<std::array<Real, kSumCount>, Chunks> sums{};
};

template <class E, int Rows, int Chunks>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    differentiate_norm_rows(const __grid_constant__ NormGradientOperands<E> operands) {
  NormGradientBlock<E, Rows, Chunks>{operands}.run();
}

template <class E, int Rows, int Chunks>
void launch_norm_backward(GpuQueue& queue, const NormBackward& kernel) {
  constexpr int64_t kMinRowsPerBlock = 4;  // fewer would make the partials a large share of the traffic
  const int64_t row_count = kernel.input.size(0), width = kernel.input.size(1);
  const int threads = threads_for_row(ceil_div(width, Chunks));
  const auto function = differentiate_norm_rows<E, Rows, Chunks>;
  const int64_t block_count =
      std::min(ceil_div(row_count, kMinRowsPerBlock), count_resident_blocks(queue, function, threads));
  const Tensor partials = Tensor::empty({1, kSumCount, block_count, width}, fp32);
  launch(queue, function, block_count, threads,
         NormGradientOperands<E>{kernel.input, kernel.weight, kernel.d_output, kernel.d_sum, kernel.d_input,
                                 kernel.statistics.data<float>(), partials, row_count, to_row_width(width),
                                 kernel.centered});
  reduce_partials(queue, ReduceOp::sum, partials, {kernel.d_weight, kernel.d_bias, {kernel.row_sum}});
}

/// The widest row of which each thread of a block takes `chunk_count` chunks.
constexpr int64_t get_max_width(int chunk_count) { return int64_t{kMostRowThreads} * chunk_count * kLanes; }

}  // namespace
}  // namespace cuda

void Norm::run_on_cuda(GpuQueue& queue) const {
  const int width = cuda::to_row_width(input.size(1));
  const std::optional<DType> dtype =
      cuda::find_specialized_dtype({input, residual, weight, bias, sum, output});
  cuda::dispatch_path(width <= cuda::get_max_width(4) ? dtype : std::nullopt, [&]<class E>(E) {
    using Body = cuda::NormalizeRow<E>;
    cuda::for_each_row_team(queue, input.size(0),
                            cuda::get_team_size(ceil_div(cuda::chunks_in(width), Body::kCachedCount)),
                            Body{input, residual, weight, bias, sum, output, statistics.data<float>(),
                                 input.size(0), width, epsilon, centered});
  });
}

void NormBackward::run_on_cuda(GpuQueue& queue) const {
  const int64_t width = input.size(1);
  const std::optional<DType> dtype = cuda::find_specialized_dtype({input, weight, d_output, d_sum, d_input});
  // The limits are those of a thread's registers.
  const bool fits_registers = width <= cuda::get_max_width(dtype == bf16 ? 2 : 1);
  cuda::dispatch_path(fits_registers ? dtype : std::nullopt, [&]<class E>(E) {
    if constexpr (!cuda::kIsBf16<E>) {
      cuda::launch_norm_backward<E, 1, 1>(queue, *this);
    } else if (width <= cuda::get_max_width(1)) {
      cuda::launch_norm_backward<E, 2, 1>(queue, *this);
    } else {
      cuda::launch_norm_backward<E, 1, 2>(queue, *this);
    }
  });
}

}  // namespace sherd::kernels
