#include "fsdp/optimizer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "kernels/algebra.h"
#include "runtime/agreement.h"

namespace sherd {
namespace {

/// The rate goes into a tag, because ranks that differ in it would silently train their shards apart. Its
/// last bits do not, since hosts may round a schedule's cosine differently.
std::string with_rate(std::string_view label, double lr) { return fmt::format("{} at lr {:.6g}", label, lr); }

void require_not_negative(const char* name, double value) {
  require(value >= 0 && std::isfinite(value), "an optimizer's {} cannot be {}", name, value);
}

/// The group of each parameter that has one. All ranks must have the same.
std::map<Parameter, const ParameterGroup*> index_groups(Communicator& communicator,
                                                        const std::vector<ParameterGroup>& groups) {
  std::map<Parameter, const ParameterGroup*> index;
  std::map<std::string, std::string> described;
  for (const ParameterGroup& group : groups) {
    require_not_negative("lr_scale", group.lr_scale);
    require_not_negative("weight_decay", group.weight_decay.value_or(0));
    std::string description = fmt::format("lr_scale {}", group.lr_scale);
    if (group.weight_decay) description += fmt::format(", weight_decay {}", *group.weight_decay);
    for (const Parameter& parameter : group.parameters) {
      require(index.emplace(parameter, &group).first->second == &group, "parameter {} is in two groups",
              parameter.name());
      described[parameter.name()] = description;
    }
  }
  require_agreement(communicator, "parameter groups", described);
  return index;
}

}  // namespace

Optimizer::Optimizer(Fsdp& fsdp, Settings settings) : fsdp_(fsdp), settings_(std::move(settings)) {
  set_lr(settings_.lr);
  require_not_negative("weight_decay", settings_.weight_decay);
  require(settings_.clip_norm >= 0 && settings_.norm_type > 0, "an optimizer cannot clip the {}-norm to {}",
          settings_.norm_type, settings_.clip_norm);
  fsdp.root_.rank.communicator().barrier(fmt::format("{}, lr {}, decay {}, clip {} by {}-norm",
                                                     settings_.rule, settings_.lr, settings_.weight_decay,
                                                     settings_.clip_norm, settings_.norm_type));
  const auto groups = index_groups(fsdp.root_.rank.communicator(), settings_.groups);
  for (const auto& [parameter, group] : groups) fsdp.locate(parameter);  // which refuses another model's

  const MemoryLabel label(MemoryUse::optimizer);
  for (const auto& unit : fsdp.units_) {
    for (FlatBuffer& buffer : unit->buffers()) {
      if (!buffer.is_trainable()) continue;
      Shard& shard = shards_.emplace_back(&buffer);
      for (int i = 0; i < settings_.state_count; ++i)
        shard.state.push_back(kernels::zeros(buffer.master().shape(), fp32, buffer.master().place()));
      for (const FlatBuffer::Slot& slot : buffer.slots()) {
        Rule rule{.weight_decay = slot.parameter.shape().ndim() >= 2 ? settings_.weight_decay : 0};
        if (const auto found = groups.find(slot.parameter); found != groups.end()) {
          rule = {found->second->lr_scale, found->second->weight_decay.value_or(rule.weight_decay)};
        }
        shard.rules.push_back(rule);
        used_.push_back(0);
      }
    }
  }
  scalars_ = Tensor::empty({std::ssize(used_), 2, std::ssize(Scalars())}, fp32);
  verdict_ = kernels::zeros({sizeof(kernels::StepVerdict)}, uint8);
  statistics_ = Tensor::empty({kTotalCount + std::ssize(shards_)}, fp32);
}

void Optimizer::set_lr(double lr) {
  require_not_negative("lr", lr);
  settings_.lr = lr;
}

StepResult Optimizer::step() {
  start_step();
  return finish_steps();
}

StepResult Optimizer::step(Replay& replay, const std::string& signature,
                           const std::function<void()>& backwards) {
  start_step(replay, signature, backwards);
  return finish_steps();
}

void Optimizer::start_step() {
  begin_step();
  enqueue_step();
  download_result();
}

void Optimizer::start_step(Replay& replay, const std::string& signature,
                           const std::function<void()>& backwards) {
  begin_step();
  fsdp_.prepare_update();  // a graph launch does not update the host's state
  CollectiveCounts& counts = fsdp_.root_.counts;
  const CollectiveCounts before = counts;
  const auto work = [&] {
    backwards();
    enqueue_step();
  };
  const bool was_called = replay.start(fmt::format("{}, scaled by {}", signature, fsdp_.loss_scale()), work,
                                       with_rate("replaying a step", settings_.lr));
  if (was_called) {
    replayed_counts_ = counts - before;
  } else {
    counts = counts + replayed_counts_;
  }
  download_result();
}

void Optimizer::begin_step() {
  fsdp_.require_idle("take a step");
  require(std::ssize(pending_steps_) <= (can_overlap_steps() ? 1 : 0),
          "Optimizer::start_step: {} steps are already pending; call finish_step first",
          pending_steps_.size());
  // The update counts depend on whether a pending step is applied, so the kernels get both cases.
  std::vector<std::array<Scalars, 2>> rows;
  for (const Shard& shard : shards_) {
    for (const Rule& rule : shard.rules) {
      const int64_t pending_count = pending_steps_.empty() ? 0 : pending_steps_.front().used[rows.size()];
      const auto get_scalars = [&](int64_t count) {
        return scalars_for({settings_.lr * rule.lr_scale, rule.weight_decay, count + 1});
      };
      rows.push_back({get_scalars(rule.update_count + pending_count), get_scalars(rule.update_count)});
    }
  }
  kernels::deposit(Tensor::from_bytes(std::as_bytes(std::span(rows)), scalars_.shape(), fp32), {scalars_});
}

void Optimizer::enqueue_step() {
  fsdp_.reduce_deferred();
  fsdp_.share_buffers();
  judge();
  // This follows the tags of all the step's collectives, so no weight changes unless the ranks agreed on
  // them.
  used_ = find_used();
  fsdp_.prepare_update();
  update();
  fsdp_.clear_gradients();
}

void Optimizer::download_result() {
  // In this order, the wait for the verdict covers both.
  auto get_statistics = statistics_.start_download();
  pending_steps_.push_back({used_, verdict_.start_download(), std::move(get_statistics)});
}

StepResult Optimizer::finish_step() {
  require(!pending_steps_.empty(), "Optimizer::finish_step: no step has been started");
  const PendingStep step = std::move(pending_steps_.front());
  pending_steps_.pop_front();
  kernels::StepVerdict verdict;
  std::memcpy(&verdict, step.get_verdict().data(), sizeof verdict);
  auto is_used = step.used.begin();
  for (Shard& shard : shards_) {
    for (Rule& rule : shard.rules) rule.update_count += *is_used++ != 0 && verdict.is_applied ? 1 : 0;
  }
  if (fsdp_.loss_scale_ && verdict.weight > 0) fsdp_.loss_scale_->update(!std::isfinite(verdict.grad_norm));
  StepResult result{verdict.loss, verdict.weight, verdict.grad_norm, verdict.is_applied};
  if (!verdict.is_applied && verdict.weight != 0) {
    std::vector<float> statistics(statistics_.numel());
    std::memcpy(statistics.data(), step.get_statistics().data(), statistics_.bytes());
    result.fault = locate_fault(statistics);
  }
  fsdp_.root_.rank.communicator().next_step();
  return result;
}

StepResult Optimizer::finish_steps() {
  while (pending_steps_.size() > 1) finish_step();
  return finish_step();
}

void Optimizer::judge() const {
  const auto p = static_cast<float>(settings_.norm_type);
  const Tensor totals = statistics_.slice(0, {0, kTotalCount});
  const Tensor shard_norms = statistics_.slice(0, {kTotalCount, statistics_.numel()});
  const auto get_total = [&](int64_t index) { return totals.slice(0, {index, index + 1}).view({}); };
  std::vector<Tensor> gradients;
  gradients.reserve(shards_.size());
  for (const Shard& shard : shards_) gradients.push_back(shard.buffer->reduced_gradient());
  kernels::enqueue(kernels::VectorNorms{std::move(gradients), shard_norms, p});
  kernels::deposit(fsdp_.loss_.sum, {get_total(0)});
  kernels::deposit(fsdp_.loss_.weight, {get_total(1)});
  kernels::enqueue(kernels::VectorNorms{{shard_norms}, get_total(2), p});
  kernels::enqueue(kernels::JudgeStep{kernels::stack_ranks("an optimizer step", totals), verdict_,
                                      settings_.norm_type, settings_.clip_norm});
}

std::vector<uint8_t> Optimizer::find_used() const {
  std::vector<uint8_t> used;
  for (const Shard& shard : shards_) {
    for (const FlatBuffer::Slot& slot : shard.buffer->slots()) used.push_back(slot.is_used ? 1 : 0);
  }
  const std::vector<uint8_t> all = fsdp_.root_.rank.communicator().gather_values(
      with_rate("the parameters to update", settings_.lr), used);
  for (size_t i = 0; i < all.size(); ++i) used[i % used.size()] |= all[i];
  return used;
}

void Optimizer::update() const {
  int64_t row = 0;
  for (const Shard& shard : shards_) {
    const FlatBuffer& buffer = *shard.buffer;
    kernels::UpdateOperands operands{
        .weights = buffer.master(),
        .gradient = buffer.reduced_gradient() ? buffer.kept_gradient() : Tensor(),
        .weight_copy = buffer.get_local_copy(),
        .scalars = scalars_,
        .verdict = verdict_};
    for (int slot = 0; slot < std::ssize(shard.rules); ++slot, ++row) {
      const Range elements = buffer.locate_in_shard(slot);
      // The padding after a parameter is zero in all operands, and stays so.
      if (used_[row] != 0 && !elements.empty())
        operands.segments.push_back(
            {elements.begin, round_up(elements.size(), kernels::UpdateOperands::kSegmentAlignment), row});
    }
    if (!operands.segments.empty()) apply(operands, shard.state);
  }
}

}  // namespace sherd
