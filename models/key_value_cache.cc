#include "models/key_value_cache.h"

#include <cmath>
#include <limits>

#include "autograd/ops/activations.h"
#include "kernels/algebra.h"
#include "kernels/matmul.h"

namespace sherd {
namespace {

/// Products cover a multiple of this many positions, because each new shape costs the matmul library a plan.
constexpr int64_t kPositionStep = 64;

void reserve(Tensor& held, const Shape& shape, DType dtype) {
  if (held && held.size(1) >= shape[1]) return;
  const int64_t old_capacity = held ? held.size(1) : 0;
  const Tensor larger = kernels::zeros(shape.with(1, std::max(shape[1], 2 * old_capacity)), dtype);
  if (held) kernels::deposit(held, {larger.slice(1, {0, old_capacity})});
  held = larger;
}

/// Queries of [kv_heads, group, head_size], all at the last of `length` positions. The kernel is called
/// directly, since the `matmul` op would copy these slices of the cache.
Tensor attend_from_last(const Tensor& queries, const Tensor& held, int64_t length, double scale) {
  const int64_t kv_heads = queries.size(0), positions = held.size(1);
  const Tensor keys = held.slice(0, {0, kv_heads}), values = held.slice(0, {kv_heads, 2 * kv_heads});

  const Tensor products = Tensor::empty(queries.shape().with(2, positions), fp32);
  kernels::enqueue(kernels::Matmul{queries, keys.transpose(), {}, {products}});
  const Tensor scores = kernels::multiply(products, scale);
  kernels::enqueue(kernels::Fill{scores.slice(2, {length, positions}), std::numeric_limits<float>::lowest()});
  const Tensor mixed = Tensor::empty_like(queries);
  kernels::enqueue(
      kernels::Matmul{kernels::dense(softmax(scores).tensor(), held.dtype()), values, {}, {mixed}});
  return mixed;
}

}  // namespace

Variable KeyValueCache::attend(int64_t layer, const Variable& qkv, const AttentionOptions& options) {
  require(qkv.shape().ndim() == 3 && qkv.size(0) == 1 && (length_ == 0 || qkv.size(1) == 1),
          "a key-value cache takes one sequence, and after its prompt one position at a time, not {}",
          qkv.shape());
  require(!qkv.needs_gradient() && options.causal && options.dropout == 0,
          "a key-value cache is for causal attention under NoGrad, without dropout");
  const int64_t heads = options.heads, kv_heads = options.kv_heads == 0 ? heads : options.kv_heads;
  const int64_t all_heads = heads + 2 * kv_heads, head_size = qkv.size(2) / all_heads;
  const int64_t end = length_ + qkv.size(1), padded = round_up(end, kPositionStep);
  const Tensor by_head =
      kernels::dense(qkv.tensor()).view({qkv.size(1), all_heads, head_size}).transpose(0, 1);

  if (layer >= std::ssize(layers_)) layers_.resize(layer + 1);
  Tensor& held = layers_[layer];
  reserve(held, {2 * kv_heads, padded, head_size}, qkv.dtype());
  kernels::deposit(by_head.slice(0, {heads, all_heads}), {held.slice(1, {length_, end})});
  if (length_ == 0) return attention(qkv, options);

  const Tensor queries = by_head.slice(0, {0, heads}).view({kv_heads, heads / kv_heads, head_size});
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(head_size)));
  return attend_from_last(queries, held.slice(1, {0, padded}), end, scale).view({1, 1, heads * head_size});
}

}  // namespace sherd
