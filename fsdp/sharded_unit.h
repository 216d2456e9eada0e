#pragma once

#include <map>
#include <vector>

#include "autograd/unit.h"
#include "fsdp/flat_buffer.h"
#include "fsdp/plan.h"
#include "fsdp/unit_pool.h"

namespace sherd {

/// What the units of one `Fsdp` share.
struct RootState {
  Rank& rank;
  UnitPool pool;
  Parameter dummy{"dummy", {0}, nullptr};
  uint64_t version = 0;
  CollectiveCounts counts;
  /// Full gradients wait for a later backward, or for the step.
  bool defers_reductions = false;
  /// Ranks may be making different calls, which must not teach the pool anything.
  bool is_summoned = false;
};

/// A unit whose parameters are spread over the ranks. It gathers them when a call begins, and reduces their
/// gradient when backward has been through the last of its forward passes.
class ShardedUnit final : public Unit {
 public:
  struct Location {
    FlatBuffer* buffer;
    int slot;
  };

  /// Also binds the unit to its modules and its parameters, and initialises this rank's shard.
  static std::shared_ptr<ShardedUnit> create(RootState& root, const UnitPlan& plan, float pre_divide);
  ShardedUnit(RootState& root, const UnitOptions& options) : root_(root), options_(options) {}

  void begin_call(Phase phase) override;
  void end_call(Phase phase) override;
  void expect_pass() override { ++passes_left_; }
  void prefetch() override { gather(); }
  Tensor weights(const Parameter& parameter) override;
  kernels::Destination gradient(const Parameter& parameter) override;

  DType dtype() const override { return options_.precision.compute; }
  bool is_resident() const override { return options_.batched; }
  bool is_trainable() const override { return gradient_bytes_ > 0; }
  uint64_t version() const override { return root_.version; }
  const Parameter& dummy() const override { return root_.dummy; }

  bool is_in_call() const { return open_calls_ > 0; }
  bool is_gathered() const { return is_gathered_; }
  bool awaits_backward() const { return passes_left_ > 0; }
  /// The same on all ranks, whether or not this one wrote a gradient.
  bool owes_reduction() const { return owes_reduction_; }
  int64_t weight_bytes() const { return weight_bytes_; }
  int64_t gradient_bytes() const { return gradient_bytes_; }

  void drop_weights();
  /// Collective. Does nothing unless a reduction is owed.
  void reduce();
  /// Forgets any open calls and expected passes, and frees the weights that were gathered from other ranks.
  void release();
  void clear_gradient();

  std::vector<FlatBuffer>& buffers() { return buffers_; }
  const std::map<Parameter, Location>& locations() const { return locations_; }

  /// Kept for the pool.
  ShardedUnit* successor = nullptr;

 private:
  void gather();

  RootState& root_;
  UnitOptions options_;
  std::vector<FlatBuffer> buffers_;
  std::map<Parameter, Location> locations_;
  int64_t weight_bytes_ = 0;
  int64_t gradient_bytes_ = 0;

  int open_calls_ = 0;
  int passes_left_ = 0;
  bool is_gathered_ = false;
  bool owes_reduction_ = false;
  float loss_scale_ = 1;
};

}  // namespace sherd
