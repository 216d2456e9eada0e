#include "kernels/softmax.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/softmax.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

struct Normaliser {
  float peak;
  float sum;
};

/// Stores exp(x - peak) for each x of a row.
HWY_INLINE Normaliser exponentiate(Elements row, int64_t width, float* exponentials) {
  const float peak = peak_of(row, width);
  return {peak, sum_over(width, [&](Chunk chunk) HWY_ATTR {
            const Real exponential = bounded_exp(load(row, chunk) - peak);
            store(exponentials, chunk, exponential);
            return exponential;
          })};
}

HWY_INLINE float element(Elements row, int64_t index) { return hn::GetLane(load(row, {index, 1}).lanes); }

void softmax(const Softmax& kernel) {
  const int64_t width = kernel.input.size(1);
  parallel_for(kernel.input.size(0), width, [&](Range rows) HWY_ATTR {
    const Scratch scratch(width);
    float* const exponentials = scratch.floats();
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Elements input = Elements(kernel.input) + row * width,
                     output = Elements(kernel.output) + row * width;
      const Normaliser normaliser = exponentiate(input, width, exponentials);
      const float log_sum = std::log(normaliser.sum), inverse_sum = 1 / normaliser.sum;
      for_each_chunk(width, [&, logarithm = kernel.logarithm](Chunk chunk) HWY_ATTR {
        store(output, chunk,
              logarithm ? load(input, chunk) - normaliser.peak - log_sum
                        : load(exponentials, chunk) * inverse_sum);
      });
    }
  });
}

void softmax_backward(const SoftmaxBackward& kernel) {
  const int64_t width = kernel.output.size(1);
  parallel_for(kernel.output.size(0), width, [&](Range rows) HWY_ATTR {
    const bool logarithm = kernel.logarithm;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto row_of = [&](const Tensor& matrix) { return Elements(matrix) + row * width; };
      const Elements output = row_of(kernel.output), d_output = row_of(kernel.d_output);
      const Elements d_input = row_of(kernel.d_input);
      const float shared = sum_over(width, [&](Chunk chunk) HWY_ATTR {
        return logarithm ? load(d_output, chunk) : load(d_output, chunk) * load(output, chunk);
      });
      for_each_chunk(width, [&](Chunk chunk) HWY_ATTR {
        const Real y = load(output, chunk), upstream = load(d_output, chunk);
        store(d_input, chunk, logarithm ? upstream - bounded_exp(y) * shared : y * (upstream - shared));
      });
    }
  });
}

void cross_entropy(const CrossEntropy& kernel) {
  const int64_t classes = kernel.logits.size(1), stride = kernel.logits.strides()[0];
  parallel_for(kernel.logits.size(0), classes, [&](Range rows) HWY_ATTR {
    const Scratch scratch(classes);
    float* const exponentials = scratch.floats();
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Elements logits = Elements(kernel.logits) + row * stride;
      const Elements d_logits = Elements(kernel.d_logits) + row * stride;
      const int32_t target = kernel.targets.data<int32_t>()[row];
      float& loss = kernel.losses.data<float>()[row];
      if (target == kIgnoredTarget) {
        loss = 0;
        if (d_logits) set_zero(d_logits, classes);
        continue;
      }
      require<InputError>(target >= 0 && target < classes, kBadTarget, target, classes);
      const Normaliser normaliser = exponentiate(logits, classes, exponentials);
      loss = std::log(normaliser.sum) + (normaliser.peak - element(logits, target));
      if (!d_logits) continue;

      exponentials[target] -= normaliser.sum;
      const float scale = kernel.d_losses.data<float>()[row * kernel.d_losses.strides()[0]] / normaliser.sum;
      for_each_chunk(
          classes, [&](Chunk chunk) HWY_ATTR { store(d_logits, chunk, load(exponentials, chunk) * scale); });
    }
  });
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(Softmax, softmax)
SHERD_CPU_KERNEL(SoftmaxBackward, softmax_backward)
SHERD_CPU_KERNEL(CrossEntropy, cross_entropy)

}  // namespace sherd::kernels
#endif
