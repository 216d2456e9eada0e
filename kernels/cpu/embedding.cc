#include "kernels/embedding.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/embedding.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

void embedding(const Embedding& kernel) {
  const int64_t entries = kernel.table.size(0), width = kernel.table.size(1);
  parallel_for(kernel.ids.numel(), width, [&](Range rows) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int32_t id = kernel.ids.data<int32_t>()[row];
      require<InputError>(id >= 0 && id < entries, kBadIndex, id, entries);
      convert(Elements(kernel.table) + id * width, Elements(kernel.output) + row * width, width);
    }
  });
}

void embedding_backward(const EmbeddingBackward& kernel) {
  const Tensor& table = kernel.d_table.tensor;
  const int64_t width = table.size(1);
  // Each thread owns some entries, and looks through all ids for them.
  parallel_for(table.size(0), width, [&](Range entries) HWY_ATTR {
    if (!kernel.d_table.accumulate) set_zero(Elements(table) + entries.begin * width, entries.size() * width);
    for (int64_t row = 0; row < kernel.ids.numel(); ++row) {
      const int32_t id = kernel.ids.data<int32_t>()[row];
      if (id < entries.begin || id >= entries.end || id == kernel.padding_id) continue;
      const Elements entry = Elements(table) + id * width, d_output = Elements(kernel.d_output) + row * width;
      for_each_chunk(width, [&](Chunk chunk) HWY_ATTR { store(entry, chunk, load(d_output, chunk), true); });
    }
  });
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(Embedding, embedding)
SHERD_CPU_KERNEL(EmbeddingBackward, embedding_backward)

}  // namespace sherd::kernels
#endif
