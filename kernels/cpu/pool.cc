#include "kernels/convolution.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pool.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

/// The pixels of one image that one output pixel covers.
class Window {
 public:
  Window(const PoolSpec& spec, const Shape& input, const Shape& output, int64_t pixel)
      : width_(input[2]),
        first_row_(pixel / (output[1] * output[2]) * input[1]),
        rows_(spec.window(pixel / output[2] % output[1], input[1])),
        columns_(spec.window(pixel % output[2], input[2])) {}

  /// Visits each pixel's index in the batch.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      for (int64_t column = columns_.begin; column < columns_.end; ++column)
        visit((first_row_ + row) * width_ + column);
    }
  }

 private:
  int64_t width_, first_row_;
  Range rows_, columns_;
};

void pool(const Pool& kernel) {
  const PoolSpec spec = kernel.spec;
  const int64_t channels = kernel.input.size(3);
  const float share = 1.0F / static_cast<float>(spec.size * spec.size);
  parallel_for(kernel.output.shape().product(0, 3), channels * spec.size * spec.size,
               [&](Range pixels) HWY_ATTR {
                 const Elements input = kernel.input, output = kernel.output;
                 for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
                   const Window window(spec, kernel.input.shape(), kernel.output.shape(), pixel);
                   for_each_chunk(channels, [&](Chunk chunk) HWY_ATTR {
                     Real result = spec.is_max ? -kInfinity : 0.0F;
                     window.for_each([&](int64_t source) HWY_ATTR {
                       const Real x = load(input, chunk.shifted(source * channels));
                       result = spec.is_max ? max(result, x) : result + x * share;
                     });
                     store(output, chunk.shifted(pixel * channels), result);
                   });
                 }
               });
}

void pool_backward(const PoolBackward& kernel) {
  const PoolSpec spec = kernel.spec;
  const Shape &before = kernel.d_input.shape(), &after = kernel.d_output.shape();
  const int64_t channels = before[3], image_size = before.product(1, 4), image_pixels = after[1] * after[2];
  const float share = 1.0F / static_cast<float>(spec.size * spec.size);
  // By whole images, because windows overlap.
  parallel_for(before[0], image_size, [&](Range images) HWY_ATTR {
    const Elements input = kernel.input, output = kernel.output, d_output = kernel.d_output,
                   d_input = kernel.d_input;
    for (int64_t pixel = images.begin * image_pixels; pixel < images.end * image_pixels; ++pixel) {
      if (pixel % image_pixels == 0) set_zero(d_input + pixel / image_pixels * image_size, image_size);
      const Window window(spec, before, after, pixel);
      for_each_chunk(channels, [&](Chunk chunk) HWY_ATTR {
        Real unclaimed = load(d_output, chunk.shifted(pixel * channels));
        const Real peak = spec.is_max ? load(output, chunk.shifted(pixel * channels)) : 0.0F;
        window.for_each([&](int64_t source) HWY_ATTR {
          const Chunk place = chunk.shifted(source * channels);
          const Real part = unclaimed * (spec.is_max ? is_equal(load(input, place), peak) : share);
          if (spec.is_max) unclaimed = unclaimed - part;
          store(d_input, place, part, true);
        });
      });
    }
  });
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(Pool, pool)
SHERD_CPU_KERNEL(PoolBackward, pool_backward)

}  // namespace sherd::kernels
#endif
