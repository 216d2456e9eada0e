#include "kernels/attention.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rope.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

void rope(const Rope& kernel) {
  const int64_t length = kernel.input.size(1), width = kernel.input.size(2);
  const int64_t head_size = kernel.table.size(1), half = head_size / 2, rotated = kernel.heads * head_size;
  parallel_for(kernel.input.size(0) * length, width, [&](Range rows) HWY_ATTR {
    const float direction = kernel.inverse ? -1 : 1;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Elements input = Elements(kernel.input) + row * width,
                     output = Elements(kernel.output) + row * width;
      float* const angles = kernel.table.data<float>() + row % length * head_size;
      for_each_chunk(half, [&](Chunk chunk) HWY_ATTR {
        const Real cosine = load(angles, chunk), sine = load(angles + half, chunk) * direction;
        for (int64_t head = 0; head < rotated; head += head_size) {
          const Chunk first = chunk.shifted(head), second = first.shifted(half);
          const Pair turned = rotate({load(input, first), load(input, second)}, cosine, sine);
          store(output, first, turned.first);
          store(output, second, turned.second);
        }
      });
      if (!kernel.is_in_place()) convert(input + rotated, output + rotated, width - rotated);
    }
  });
}

HWY_INLINE float compute_inverse_rms(Elements head, int64_t size, float epsilon) {
  const float squares =
      sum_over(size, [&](Chunk chunk) HWY_ATTR { return load(head, chunk) * load(head, chunk); });
  return 1 / std::sqrt(squares / static_cast<float>(size) + epsilon);
}

void norm_rope(const NormRope& kernel) {
  const int64_t head_count = kernel.heads.size(1), size = kernel.heads.size(2), half = size / 2;
  parallel_for(kernel.heads.size(0) * head_count, size, [&](Range indices) HWY_ATTR {
    const Elements weight = kernel.weight;
    for (int64_t index = indices.begin; index < indices.end; ++index) {
      const int64_t row = index / head_count;
      const Elements head =
          Elements(kernel.heads) + (row * kernel.heads.strides()[0] + index % head_count * size);
      float* const angles = kernel.table.data<float>() + row % kernel.table.size(0) * size;
      if (kernel.saved_heads) copy_row(head, Elements(kernel.saved_heads) + index * size, size);
      const float scale = compute_inverse_rms(head, size, kernel.epsilon);
      for_each_chunk(half, [&](Chunk first) HWY_ATTR {
        const Chunk second = first.shifted(half);
        const Pair rotated = rotate({load(head, first) * scale * load(weight, first),
                                     load(head, second) * scale * load(weight, second)},
                                    load(angles, first), load(angles, second));
        store(head, first, rotated.first);
        store(head, second, rotated.second);
      });
    }
  });
}

/// Overwrites one head of `d_heads`, and adds its terms to `d_weight`. `upstream` is working memory.
void backward_head(const NormRopeBackward& kernel, int64_t index, float* upstream, float* d_weight) {
  const int64_t head_count = kernel.d_heads.size(1), size = kernel.d_heads.size(2), row = index / head_count;
  const Elements d_head =
      Elements(kernel.d_heads) + (row * kernel.d_heads.strides()[0] + index % head_count * size);
  const Elements head = Elements(kernel.saved_heads) + index * size, weight = kernel.weight;
  float* const angles = kernel.table.data<float>() + row % kernel.table.size(0) * size;
  for_each_chunk(size / 2, [&](Chunk first) HWY_ATTR {
    const Chunk second = first.shifted(size / 2);
    const Pair rotated =
        rotate({load(d_head, first), load(d_head, second)}, load(angles, first), -load(angles, second));
    store(upstream, first, rotated.first);
    store(upstream, second, rotated.second);
  });
  const float scale = compute_inverse_rms(head, size, kernel.epsilon);
  const float product_sum = sum_over(size, [&](Chunk chunk) HWY_ATTR {
    const Real term = load(upstream, chunk) * load(head, chunk) * scale;
    store(d_weight, chunk, term, true);
    return term * load(weight, chunk);
  });
  for_each_chunk(size, [&](Chunk chunk) HWY_ATTR {
    store(d_head, chunk,
          differentiate_norm(load(upstream, chunk) * load(weight, chunk), load(head, chunk) * scale, 0,
                             product_sum / static_cast<float>(size), scale));
  });
}

void norm_rope_backward(const NormRopeBackward& kernel) {
  const int64_t count = kernel.d_heads.size(0) * kernel.d_heads.size(1), size = kernel.d_heads.size(2);
  const int64_t part_count = useful_threads(count, size);
  const Scratch d_weights(part_count * size);
  set_zero(d_weights, part_count * size);
  parallel_for(part_count, count * size, [&](Range parts) HWY_ATTR {
    const Scratch upstream(size);
    for (int64_t part_index = parts.begin; part_index < parts.end; ++part_index) {
      const Range indices = Range{0, count}.part(part_index, part_count);
      for (int64_t index = indices.begin; index < indices.end; ++index)
        backward_head(kernel, index, upstream.floats(), (d_weights + part_index * size).floats());
    }
  });
  sum_rows(d_weights, part_count, size, kernel.d_weight.tensor, kernel.d_weight.accumulate);
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(Rope, rope)
SHERD_CPU_KERNEL(NormRope, norm_rope)
SHERD_CPU_KERNEL(NormRopeBackward, norm_rope_backward)

}  // namespace sherd::kernels
#endif
