#pragma once

#include <deque>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "autograd/backward.h"
#include "fsdp/loss_scale.h"
#include "fsdp/sharded_unit.h"
#include "fsdp/state_dict.h"

namespace sherd {

/// Gives a model its storage, sharded over the ranks. The model is then called as before, in any way and any
/// number of times. Each rank initialises only its own shard, to the same weights at any world size.
///
/// Every method is collective: all ranks call it, in the same order.
class Fsdp {
 public:
  Fsdp(Rank& rank, Module& model, const FsdpOptions& options = {});
  Fsdp(const Fsdp&) = delete;
  Fsdp& operator=(const Fsdp&) = delete;
  ~Fsdp() = default;

  /// A copy of a parameter's fp32 master weights or of a buffer, or of a flat range of them.
  Tensor weights(const Parameter& parameter) const;
  Tensor weights(const Parameter& parameter, Range elements) const;
  /// Replaces them. Graphs that were made before can no longer run backward.
  void assign(const Parameter& parameter, const Initializer& values);

  /// The weights and buffers by their paths, a tied weight under its first.
  StateDict state_dict(Extent extent = Extent::full) const;
  void load_state_dict(const StateDict& state, Extent extent = Extent::full);

  enum class WriteBack : uint8_t { no, yes };
  /// Calls `use` with whole fp32 copies of the parameters at and below `module`. Meanwhile those weights stay
  /// gathered, so a rank may evaluate the module by itself. With write-back, changes to the copies take
  /// effect afterwards, and must be the same on all ranks.
  void summon(Module& module, WriteBack write_back, const std::function<void(StateDict&)>& use);

  /// While the result lives, backwards communicate no gradients. Every unit holds its full gradient until the
  /// next backward outside it that reaches the unit, or the step. Plain accumulation needs none of that
  /// memory.
  [[nodiscard]] Override<bool> no_sync() { return {root_.defers_reductions, true}; }

  /// The gradient of the mean loss, over all ranks and all backwards since the last step.
  Tensor gradient(const Parameter& parameter);
  /// Forgets those backwards. A step does that itself, and so does a backward that fails midway.
  void clear_gradients();

  /// Local, unlike the rest.
  float loss_scale() const { return loss_scale_ ? loss_scale_->value() : 1; }
  CollectiveCounts collectives() const { return root_.counts; }

 private:
  friend class Checkpoints;
  friend class Optimizer;

  void require_same_on_all_ranks(const std::vector<UnitPlan>& plans, const FsdpOptions& options) const;
  void store_buffers(const std::vector<UnitPlan>& plans);
  void share_buffers() const;
  bool holds_buffers(const FlatBuffer& buffer) const;
  std::vector<StateEntry> entries() const;
  void reduce_deferred();
  void release_units();
  ShardedUnit::Location locate(const Parameter& parameter) const;
  void require_idle(const char* action) const;
  void on_backward_begin();
  void on_backward_end(const LossValue* loss);
  void await_saving();
  /// Comes before an optimizer's update, since it also waits for a checkpoint that is being written from the
  /// weights. Units that are not sharded keep their gathered weights, which the update writes too.
  void prepare_update();
  /// For any other change of the weights: `prepare_update`, and then no unit keeps gathered weights.
  void on_weights_changed();

  RootState root_;
  std::vector<std::shared_ptr<ShardedUnit>> units_;
  /// The model's buffers, by dtype, and the views that they use.
  std::deque<FlatBuffer> buffer_stores_;
  std::vector<std::shared_ptr<const Tensor>> buffer_views_;
  std::map<Parameter, ShardedUnit::Location> locations_;
  std::optional<LossScale> loss_scale_;
  /// Over the backwards since the last step. Updated in place, so that ending a backward cannot fail.
  LossValue loss_;
  /// One for each checkpoint that reads the weights and the optimizer's state in place.
  std::vector<std::shared_future<void>> saving_;
};

}  // namespace sherd
