#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/tensor.h"

namespace sherd {

/// Fills `part`, a flat fp32 tensor, with a parameter's elements from index `first` on. An element must
/// depend only on its index and `key`, because each rank makes just its own shard.
using Initializer = std::function<void(const Tensor& part, int64_t first, uint64_t key)>;

namespace init {

Initializer constant(float value);
Initializer normal(float deviation);
Initializer uniform(float low, float high);
/// The given elements, in row-major order. A parameter with another number of elements is refused. From
/// inside another initialiser, only too few are noticed.
Initializer values(std::vector<float> elements);

/// How many elements an initialiser holds, if `values` made it.
std::optional<int64_t> count_of(const Initializer& initializer);

}  // namespace init
}  // namespace sherd
