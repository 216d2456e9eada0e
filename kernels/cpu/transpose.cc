#include "kernels/cpu/transpose.h"

#include <algorithm>
#include <string_view>

#include "kernels/cpu/onednn.h"
#include "kernels/loops.h"

namespace sherd::kernels {

bool transpose(const Tensor& from, const Tensor& to) {
  constexpr int64_t kLarge = 16384;
  if (from.numel() < kLarge || from.dtype() != to.dtype() || !is_floating(to.dtype())) return false;
  const std::vector<Dimension> dimensions = merge_dimensions({&from, &to});
  if (dimensions.front().strides[0] == dimensions.front().strides[1]) return false;
  if (std::ranges::any_of(dimensions, [](const Dimension& each) { return each.strides[0] == 0; }))
    return false;

  const auto describe = [&](const Tensor& tensor, size_t operand) {
    dnnl::memory::dims sizes, strides;
    for (const Dimension& each : dimensions) {
      sizes.push_back(each.size);
      strides.push_back(each.strides[operand]);
    }
    return dnnl::memory({sizes, onednn_type(to.dtype()), strides}, onednn_engine(), tensor.data());
  };
  const dnnl::memory source = describe(from, 0), target = describe(to, 1);
  // Its plain loops are slower than ours.
  const dnnl::reorder::primitive_desc found(source, target);
  if (std::string_view(found.impl_info_str()).starts_with("simple")) return false;
  reorder(source, target);
  return true;
}

}  // namespace sherd::kernels
