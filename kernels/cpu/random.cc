#include "runtime/random.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/random.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

void random_fill(const RandomFill& kernel) {
  for_each_flat_chunk(kernel.output.numel(),
                      [&kernel, second = second_key(kernel.key)](Chunk chunk) HWY_ATTR {
                        const int64_t index = kernel.first_index + chunk.at;
                        Real x = uniform_from(kernel.key, index);
                        if (kernel.distribution == Distribution::normal)
                          x = normal(x, uniform_from(second, index));
                        store(kernel.output, chunk, kernel.offset + kernel.scale * x);
                      });
}

void dropout(const Dropout& kernel) {
  const Elements input = kernel.input, output = kernel.output;
  for_each_flat_chunk(kernel.input.numel(), [=, mask = kernel.mask](Chunk chunk) HWY_ATTR {
    store(output, chunk, load(input, chunk) * mask_from(mask, chunk.at));
  });
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(RandomFill, random_fill)
SHERD_CPU_KERNEL(Dropout, dropout)

}  // namespace sherd::kernels
#endif
