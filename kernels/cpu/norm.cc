#include "kernels/norm.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

void norm(const Norm& kernel) {
  const int64_t width = kernel.input.size(1);
  const auto size = static_cast<float>(width);
  parallel_for(kernel.input.size(0), width, [&](Range rows) HWY_ATTR {
    const Elements weight = kernel.weight, bias = kernel.bias;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto row_of = [&](const Tensor& matrix) { return Elements(matrix) + row * width; };
      Elements input = row_of(kernel.input);
      if (const Elements residual = row_of(kernel.residual)) {
        const Elements sum = row_of(kernel.sum);
        for_each_chunk(width, [&](Chunk chunk) HWY_ATTR {
          store(sum, chunk, load(input, chunk) + load(residual, chunk));
        });
        input = sum;  // as rounded, which is what backward will read
      }
      const float mean =
          kernel.centered ? sum_over(width, [&](Chunk chunk) HWY_ATTR { return load(input, chunk); }) / size
                          : 0;
      const float squares = sum_over(width, [&](Chunk chunk) HWY_ATTR {
        const Real deviation = load(input, chunk) - mean;
        return deviation * deviation;
      });
      const float scale = 1 / std::sqrt(squares / size + kernel.epsilon);
      kernel.statistics.data<float>()[2 * row] = mean;
      kernel.statistics.data<float>()[2 * row + 1] = scale;

      const Elements output = row_of(kernel.output);
      for_each_chunk(width, [&](Chunk chunk) HWY_ATTR {
        const Real scaled = (load(input, chunk) - mean) * scale * load(weight, chunk);
        store(output, chunk, bias ? scaled + load(bias, chunk) : scaled);
      });
    }
  });
}

/// Writes one row of d_input, and adds that row's part to the three sums. The last two may be null.
void backward_row(const NormBackward& kernel, int64_t row, float* d_weight, float* d_bias, float* row_sum) {
  const int64_t width = kernel.input.size(1);
  const auto row_of = [&](const Tensor& matrix) { return Elements(matrix) + row * width; };
  const Elements input = row_of(kernel.input), d_output = row_of(kernel.d_output), weight = kernel.weight;
  const float mean = kernel.statistics.data<float>()[2 * row];
  const float scale = kernel.statistics.data<float>()[2 * row + 1];

  Real plain = 0.0F, aligned = 0.0F;
  for_each_chunk(width, [&](Chunk chunk) HWY_ATTR {
    const Real normalised = (load(input, chunk) - mean) * scale, upstream = load(d_output, chunk);
    const Real d_normalised = upstream * load(weight, chunk);
    plain += d_normalised;
    aligned += d_normalised * normalised;
    store(d_weight, chunk, upstream * normalised, true);
    if (d_bias != nullptr) store(d_bias, chunk, upstream, true);
  });
  const float gradient_mean = kernel.centered ? sum_of(plain) / static_cast<float>(width) : 0;
  const float product_mean = sum_of(aligned) / static_cast<float>(width);

  const Elements d_sum = row_of(kernel.d_sum), d_input = row_of(kernel.d_input);
  for_each_chunk(width, [&](Chunk chunk) HWY_ATTR {
    const Real normalised = (load(input, chunk) - mean) * scale;
    const Real d = differentiate_norm(load(d_output, chunk) * load(weight, chunk), normalised, gradient_mean,
                                      product_mean, scale);
    const Real total = d_sum ? d + load(d_sum, chunk) : d;
    store(d_input, chunk, total);
    if (row_sum != nullptr) store(row_sum, chunk, total, true);
  });
}

void norm_backward(const NormBackward& kernel) {
  const int64_t rows = kernel.input.size(0), width = kernel.input.size(1);
  const int64_t teams = useful_threads(rows, width);
  const Scratch d_weights(teams * width), d_biases(teams * width), row_sums(teams * width);
  for (const Scratch* sums : {&d_weights, &d_biases, &row_sums}) set_zero(*sums, teams * width);
  parallel_for(teams, rows * width, [&](Range mine) HWY_ATTR {
    for (int64_t team = mine.begin; team < mine.end; ++team) {
      const Range part = Range{0, rows}.part(team, teams);
      float* const d_bias = kernel.d_bias ? (d_biases + team * width).floats() : nullptr;
      float* const row_sum = kernel.row_sum ? (row_sums + team * width).floats() : nullptr;
      for (int64_t row = part.begin; row < part.end; ++row) {
        backward_row(kernel, row, (d_weights + team * width).floats(), d_bias, row_sum);
      }
    }
  });
  sum_rows(d_weights, teams, width, kernel.d_weight.tensor, kernel.d_weight.accumulate);
  sum_rows(d_biases, teams, width, kernel.d_bias.tensor, kernel.d_bias.accumulate);
  sum_rows(row_sums, teams, width, kernel.row_sum);
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(Norm, norm)
SHERD_CPU_KERNEL(NormBackward, norm_backward)

}  // namespace sherd::kernels
#endif
