#pragma once

#include <functional>
#include <optional>

#include "fsdp/wrap.h"

namespace sherd {

/// Master weights are always fp32, and so are the sums of reductions.
struct Precision {
  Precision(DType compute_type = fp32, DType reduce_type = fp32, DType buffer_type = fp32)
      : compute(compute_type), reduce(reduce_type), buffers(buffer_type) {}
  bool operator==(const Precision&) const = default;

  /// Of gathered weights, and so of activations.
  DType compute;
  /// Of gradients on their way between ranks.
  DType reduce;
  DType buffers;
};

enum class Sharding : uint8_t {
  /// Weights are gathered for each use, in forward and again in backward.
  full,
  /// Weights stay gathered from forward until their backward.
  grad_op,
  /// As `full`, but by default over the ranks of each host, with a replica on every host.
  hybrid,
  /// Every rank keeps all weights and optimizer state, as in DDP.
  none,
};

/// What may differ from unit to unit.
struct UnitOptions {
  bool operator==(const UnitOptions&) const = default;

  Precision precision;
  Sharding sharding = Sharding::full;
  /// Shard over groups of this many consecutive ranks, and replicate across the groups. It must divide the
  /// world size. Zero leaves it to `sharding`.
  int group_size = 0;
  /// One buffer and collective for the whole unit, or one for each parameter.
  bool flatten = true;
  /// Travel with all other such units that have the same options, in one gather and one reduction for each
  /// backward. For small units.
  bool batched = false;
  /// On a GPU, keep the master weights and the optimizer's state in host memory.
  bool offload = false;
};

/// How the division by the world size is split around a reduction in a narrow dtype: gradients are divided by
/// `pre` before they are narrowed, and the rest follows in fp32, as part of the step. A reduction in fp32
/// needs neither.
struct DivideFactors {
  float pre, post;

  /// About the square root each, which keeps both the parts and their sum in fp16's range.
  static DivideFactors balanced(int world_size);
};

struct FsdpOptions {
  /// Without a policy, the whole model is one unit.
  WrapPolicy wrap;
  Precision precision;
  Sharding sharding = Sharding::full;
  int group_size = 0;
  bool flatten = true;
  bool offload = false;

  /// Modules that also become units, but stay in fp32, such as `wrap_each<BatchNorm>()`. Small ones are
  /// batched.
  WrapPolicy fp32_units;
  /// May change the options of each unit.
  std::function<void(const Module&, UnitOptions&)> customise;

  std::optional<DivideFactors> divide;
  /// How many bytes of full gradients, and as many of gathered weights, may wait for a unit's later passes,
  /// as in f(f(x)). Past that they are reduced early, or gathered again. Zero means two of the largest unit's
  /// gradients.
  int64_t waiting_bytes = 0;
};

}  // namespace sherd
