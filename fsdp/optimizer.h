#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "fsdp/fsdp.h"
#include "kernels/update.h"
#include "runtime/replay.h"

namespace sherd {

/// Parameters with settings of their own.
struct ParameterGroup {
  std::vector<Parameter> parameters;
  /// Multiplies the optimizer's rate.
  double lr_scale = 1;
  /// Applies to all of them, whatever their shape.
  std::optional<double> weight_decay;
};

struct StepResult {
  /// The mean over all ranks and backwards of this step, and the total weight that it is a mean over.
  double loss = 0;
  double weight = 0;
  /// Of the whole model's gradient, before clipping.
  double grad_norm = 0;
  /// False if there was no weight, or something was not finite. No weight or optimizer state has changed
  /// then.
  bool is_applied = false;
  /// If something was not finite, where that arose. The same on all ranks.
  std::string fault;
};

/// What every optimizer does around its update rule. State is sharded like the weights.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Normalises and clips the gradients of the backwards since the last step, updates the weights or skips
  /// that on all ranks alike, and clears the gradients. A parameter that no rank used is not touched.
  /// Collective.
  StepResult step();
  /// Calls `backwards` and takes the step, or on a GPU replays both as one graph. `Replay::run` says what
  /// `backwards` may do.
  StepResult step(Replay& replay, const std::string& signature, const std::function<void()>& backwards);

  /// `step` in two halves: these queue it, and `finish_step` returns the result of the oldest queued step. If
  /// `can_overlap_steps()`, the next step's backwards and `start_step` may come between them, so that a GPU
  /// does not wait for the host. Nothing else may.
  void start_step();
  void start_step(Replay& replay, const std::string& signature, const std::function<void()>& backwards);
  StepResult finish_step();
  /// False on the CPU, and with a loss scale, which depends on the result of the step before.
  bool can_overlap_steps() const { return fsdp_.root_.rank.gpu() != nullptr && !fsdp_.loss_scale_; }

  double lr() const { return settings_.lr; }
  void set_lr(double lr);

  /// A copy of one of a parameter's state tensors, such as AdamW's mean (0) or variance (1). Collective.
  Tensor state(const Parameter& parameter, int index) const;
  /// "path.state0" and so on, "path.updates", and for fp16 "loss_scale". Collective.
  StateDict state_dict(Extent extent = Extent::full) const;
  void load_state_dict(StateDict state, Extent extent = Extent::full);

  /// The same state in place, for checkpoints: its tensors, and by path how often each parameter was updated.
  std::vector<StateEntry> entries() const;
  std::map<std::string, int64_t> update_counts() const;
  void set_update_counts(const std::map<std::string, int64_t>& counts);

  Fsdp& fsdp() const { return fsdp_; }

 protected:
  struct Settings {
    double lr, weight_decay, clip_norm, norm_type;
    std::vector<ParameterGroup> groups;
    /// How many tensors of state the rule keeps for each weight. They start at zero.
    int state_count;
    /// Its name and its own settings, which all ranks must agree on.
    std::string rule;
  };

  /// What a parameter's next update goes by.
  struct Rates {
    double lr, weight_decay;
    /// How often it has been updated, this time included.
    int64_t count;
  };

  /// Room for what any rule's kernel needs to know.
  using Scalars = std::array<float, kernels::UpdateOperands::kScalarCount>;

  Optimizer(Fsdp& fsdp, Settings settings);
  virtual Scalars scalars_for(const Rates& rates) const = 0;
  /// Updates this rank's part of one flat buffer.
  virtual void apply(const kernels::UpdateOperands& operands, const std::vector<Tensor>& state) const = 0;

 private:
  struct Rule {
    double lr_scale = 1, weight_decay = 0;
    int64_t update_count = 0;
  };

  struct Shard {
    FlatBuffer* buffer;
    std::vector<Tensor> state;
    /// One for each slot.
    std::vector<Rule> rules;
  };

  /// A step that has been started, but not finished.
  struct PendingStep {
    std::vector<uint8_t> used;
    std::function<std::vector<std::byte>()> get_verdict, get_statistics;
  };

  static constexpr int64_t kTotalCount = sizeof(kernels::StepTotals) / sizeof(float);

  void begin_step();
  void enqueue_step();
  void download_result();
  /// Finishes all started steps, and returns the result of the last.
  StepResult finish_steps();
  void judge() const;
  std::string locate_fault(const std::vector<float>& statistics) const;
  std::vector<uint8_t> find_used() const;
  void update() const;

  Fsdp& fsdp_;
  Settings settings_;
  std::vector<Shard> shards_;
  /// Two `Scalars` for each slot of each shard, and the kernels' verdict on the step.
  Tensor scalars_, verdict_;
  /// Of the last step on this rank: its `StepTotals`, and then the norm of each shard's gradient.
  Tensor statistics_;
  /// For each slot of each shard, whether any rank used the slot in the last step that was queued.
  std::vector<uint8_t> used_;
  CollectiveCounts replayed_counts_;
  std::deque<PendingStep> pending_steps_;
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
  /// Decoupled, and only on parameters of two or more dimensions.
  double weight_decay = 0.1;
  /// The most that the gradient's norm may be. Zero does not clip.
  double clip_norm = 0;
  /// The p of that norm: any positive number, or infinity.
  double norm_type = 2;
  std::vector<ParameterGroup> groups;
};

class AdamW final : public Optimizer {
 public:
  AdamW(Fsdp& fsdp, const AdamWOptions& options);

 private:
  Scalars scalars_for(const Rates& rates) const override;
  void apply(const kernels::UpdateOperands& operands, const std::vector<Tensor>& state) const override;

  double beta1_, beta2_, epsilon_;
};

struct SgdOptions {
  double lr = 0.1;
  double momentum = 0;
  /// Added to the gradient, and only on parameters of two or more dimensions.
  double weight_decay = 0;
  double clip_norm = 0;
  double norm_type = 2;
  std::vector<ParameterGroup> groups;
};

class Sgd final : public Optimizer {
 public:
  Sgd(Fsdp& fsdp, const SgdOptions& options);

 private:
  Scalars scalars_for(const Rates& rates) const override;
  void apply(const kernels::UpdateOperands& operands, const std::vector<Tensor>& state) const override;

  double momentum_;
};

}  // namespace sherd
