#include "fsdp/sharded_unit.h"

#include "autograd/backward.h"

namespace sherd {

std::shared_ptr<ShardedUnit> ShardedUnit::create(RootState& root, const UnitPlan& plan, float pre_divide) {
  auto unit = std::make_shared<ShardedUnit>(root, plan.options);
  const Precision& precision = plan.options.precision;
  const auto add_buffer = [&](const std::string& name, const std::vector<Parameter>& parameters) {
    if (parameters.empty()) return;
    unit->buffers_.emplace_back(
        root.rank, root.counts, name, parameters,
        FlatBuffer::Options{plan.options.group_size, fp32, precision.compute, precision.reduce, pre_divide,
                            plan.options.offload ? Place::host : Place::device});
  };
  // Frozen parameters go in a buffer of their own, which never has a gradient or optimizer state.
  std::vector<Parameter> trainable, frozen;
  for (const auto& [path, parameter] : plan.parameters) {
    parameter.bind(path, unit);
    if (plan.options.flatten) {
      (parameter.is_trainable() ? trainable : frozen).push_back(parameter);
    } else {
      add_buffer(path, {parameter});
    }
  }
  add_buffer(plan.name, trainable);
  add_buffer(plan.name + " (frozen)", frozen);

  for (FlatBuffer& buffer : unit->buffers_) {
    unit->weight_bytes_ += buffer.size() * size_of(precision.compute);
    if (buffer.is_trainable()) unit->gradient_bytes_ += buffer.size() * size_of(fp32);
    for (int slot = 0; slot < std::ssize(buffer.slots()); ++slot) {
      unit->locations_.emplace(buffer.slots()[slot].parameter, Location{&buffer, slot});
    }
  }
  for (Module* module : plan.modules) module->bind(unit);
  return unit;
}

void ShardedUnit::begin_call(Phase phase) {
  gather();
  if (phase == Phase::forward && !is_resident() && !root_.is_summoned) {
    const Override in_call(open_calls_, 1);  // so that the prefetch leaves these weights alone
    if (ShardedUnit* const next = root_.pool.predict_after(*this)) next->prefetch();
  } else if (phase == Phase::backward) {
    const float loss_scale = RunningBackward::current().loss_scale();
    if (loss_scale != loss_scale_) reduce();  // what was deferred has the old scale
    loss_scale_ = loss_scale;
    owes_reduction_ = is_trainable();
  }
  ++open_calls_;  // last, because a call that fails to begin is not ended
}

void ShardedUnit::end_call(Phase phase) {
  --open_calls_;
  if (phase != Phase::backward) return;
  if (--passes_left_ == 0) release();
  if (root_.defers_reductions) return;
  if (passes_left_ == 0) {
    reduce();
  } else if (owes_reduction_) {
    root_.pool.keep_gradient_of(*this);
  }
}

Tensor ShardedUnit::weights(const Parameter& parameter) {
  const auto [buffer, slot] = locations_.at(parameter);
  return buffer->weights(slot);
}

kernels::Destination ShardedUnit::gradient(const Parameter& parameter) {
  const auto [buffer, slot] = locations_.at(parameter);
  return buffer->gradient_destination(slot, loss_scale_);
}

void ShardedUnit::gather() {
  if (is_gathered_) return;
  const bool stays = options_.group_size == 1 || options_.sharding == Sharding::grad_op || is_resident();
  if (!stays) root_.pool.make_room_for(*this);
  for (FlatBuffer& buffer : buffers_) buffer.gather();
  is_gathered_ = true;
}

void ShardedUnit::drop_weights() {
  for (FlatBuffer& buffer : buffers_) buffer.drop_gathered();
  is_gathered_ = false;
}

void ShardedUnit::reduce() {
  if (!std::exchange(owes_reduction_, false)) return;
  for (FlatBuffer& buffer : buffers_) {
    if (buffer.is_trainable()) buffer.reduce(loss_scale_);
  }
}

void ShardedUnit::release() {
  open_calls_ = passes_left_ = 0;
  if (options_.group_size > 1) drop_weights();
}

void ShardedUnit::clear_gradient() {
  owes_reduction_ = false;
  for (FlatBuffer& buffer : buffers_) buffer.clear_gradient();
}

}  // namespace sherd
