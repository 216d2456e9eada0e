#include "kernels/batch_norm.h"

#include <vector>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/batch_norm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

#include "kernels/batch_norm.inc"

/// For each channel, the sums over all rows of the two values of `term(chunk of channels, chunk of the
/// matrix)`: all first ones, and then all second ones. Short runs are summed in registers, and the runs in
/// double precision.
template <class Term>
std::vector<double> channel_sums(int64_t rows, int64_t channels, const Term& shared_term) {
  constexpr int64_t kRun = 16, kRunsInFloat = 16;
  const int64_t teams = useful_threads(rows, channels), size = 2 * channels;
  std::vector<double> sums(teams * size);
  parallel_for(teams, rows * channels, [&](Range mine) HWY_ATTR {
    const Term term = shared_term;
    const Scratch scratch(size);
    float* const partial = scratch.floats();
    const auto add_run = [&](Range run) HWY_ATTR {
      for_each_chunk(channels, [&](Chunk chunk) HWY_ATTR {
        Pair sum{0.0F, 0.0F};
        for (int64_t row = run.begin; row < run.end; ++row) {
          const Pair next = term(chunk, chunk.shifted(row * channels));
          sum = {sum.first + next.first, sum.second + next.second};
        }
        store(partial, chunk, sum.first, true);
        store(partial + channels, chunk, sum.second, true);
      });
    };
    for (int64_t team = mine.begin; team < mine.end; ++team) {
      for_each_piece(Range{0, rows}.part(team, teams), kRun * kRunsInFloat, [&](Range block) HWY_ATTR {
        set_zero(partial, size);
        for_each_piece(block, kRun, add_run);
        for (int64_t i = 0; i < size; ++i) sums[team * size + i] += partial[i];
      });
    }
  });
  for (int64_t i = size; i < teams * size; ++i) sums[i % size] += sums[i];
  sums.resize(size);
  return sums;
}

void channel_moments(const ChannelMoments& kernel) {
  const int64_t rows = kernel.input.size(0), channels = kernel.input.size(1);
  const Elements input = kernel.input;
  float* const moments = kernel.moments.data<float>();
  float* const means = moments + channels;
  set_zero(moments, 3 * channels);
  if (rows == 0) return;

  for_each_chunk(
      channels, [&](Chunk chunk) HWY_ATTR { store(means, chunk, rough_mean(input, rows, channels, chunk)); });
  const std::vector<double> sums = channel_sums(rows, channels, Deviations<Elements>{input, means});
  for (int64_t channel = 0; channel < channels; ++channel) {
    const double offset = sums[channel] / static_cast<double>(rows);
    moments[channel] = static_cast<float>(rows);
    means[channel] += static_cast<float>(offset);
    moments[2 * channels + channel] =
        static_cast<float>(std::max(sums[channels + channel] - offset * sums[channel], 0.0));
  }
}

void channel_statistics(const ChannelStatistics& kernel) {
  for_each_chunk(kernel.statistics.size(1), MergeMoments(kernel));
}

/// Calls `body(chunk of channels, chunk of the matrix)` over a whole matrix, in parallel.
template <class Body>
void for_each_element(const Tensor& matrix, const Body& shared_body) {
  const int64_t channels = matrix.size(1);
  parallel_for(matrix.size(0), channels, [&](Range rows) HWY_ATTR {
    const Body body = shared_body;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for_each_chunk(channels, [&](Chunk chunk) HWY_ATTR { body(chunk, chunk.shifted(row * channels)); });
    }
  });
}

void batch_norm(const BatchNorm& kernel) { for_each_element(kernel.input, Normalise<Elements>(kernel)); }

void batch_norm_backward_sums(const BatchNormBackwardSums& kernel) {
  std::ranges::copy(channel_sums(kernel.input.size(0), kernel.input.size(1), GradientTerms<Elements>(kernel)),
                    kernel.sums.data<float>());
}

void batch_norm_backward(const BatchNormBackward& kernel) {
  for_each_element(kernel.input, InputGradient<Elements>(kernel));
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(ChannelMoments, channel_moments)
SHERD_CPU_KERNEL(ChannelStatistics, channel_statistics)
SHERD_CPU_KERNEL(BatchNorm, batch_norm)
SHERD_CPU_KERNEL(BatchNormBackwardSums, batch_norm_backward_sums)
SHERD_CPU_KERNEL(BatchNormBackward, batch_norm_backward)

}  // namespace sherd::kernels
#endif
