#pragma once

#include "autograd/parameter.h"
#include "kernels/kernel.h"

namespace sherd {

/// Parameters that become available together: all that autograd knows of sharding.
///
/// A unit's weights and gradients can be used only during one of its *calls*. Beginning and ending a call may
/// communicate, so all ranks must make the same calls in the same order. Inside a call they may differ.
class Unit {
 public:
  enum class Phase : uint8_t { forward, recompute, backward };

  Unit() = default;
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;
  virtual ~Unit() = default;

  virtual void begin_call(Phase phase) = 0;
  /// Does not throw in forward or recompute.
  virtual void end_call(Phase phase) = 0;
  /// At the start of a backward, once for each of this unit's forward passes that it will go through.
  virtual void expect_pass() = 0;
  /// A hint that this unit's call is next.
  virtual void prefetch() = 0;

  /// A lease: the weights stay valid for as long as the tensor is held.
  virtual Tensor weights(const Parameter& parameter) = 0;
  /// Where to put an fp32 gradient. The caller must write all of it.
  virtual kernels::Destination gradient(const Parameter& parameter) = 0;

  /// The dtype of leased weights.
  virtual DType dtype() const = 0;
  virtual bool is_trainable() const = 0;
  /// True for a small unit that is called all through a step, and so is not worth prefetching.
  virtual bool is_resident() const = 0;
  /// Changes whenever the weights do.
  virtual uint64_t version() const = 0;
  /// The root's parameter with no elements. It is an extra input of each call, so the root hears of every
  /// backward, even if it has no weights of its own or was bypassed.
  virtual const Parameter& dummy() const = 0;
};

}  // namespace sherd
