#include "kernels/loops.h"

namespace sherd::kernels {

std::vector<Dimension> merge_dimensions(const std::vector<const Tensor*>& operands) {
  std::vector<Dimension> merged;
  for (int dim = operands.front()->ndim() - 1; dim >= 0; --dim) {
    Dimension next{operands.front()->size(dim)};
    if (next.size == 1) continue;
    bool continues = !merged.empty();
    for (size_t i = 0; i < operands.size(); ++i) {
      next.strides[i] = operands[i]->strides()[dim];
      continues = continues && next.strides[i] == merged.back().strides[i] * merged.back().size;
    }
    if (continues) {
      merged.back().size *= next.size;
    } else {
      merged.push_back(next);
    }
  }
  if (merged.empty()) merged.emplace_back();
  return merged;
}

}  // namespace sherd::kernels
