#include <algorithm>

#include "fsdp/optimizer.h"
#include "kernels/algebra.h"

namespace sherd {
namespace {

constexpr const char* kLossScaleKey = "loss_scale";
constexpr const char* kCountSuffix = ".updates";

}  // namespace

Tensor Optimizer::state(const Parameter& parameter, int index) const {
  const auto [buffer, slot] = fsdp_.locate(parameter);
  const auto shard = std::ranges::find(shards_, buffer, &Shard::buffer);
  require(shard != shards_.end() && index >= 0 && index < settings_.state_count,
          "parameter {} has no optimizer state {}", parameter.name(), index);
  return buffer->collect(shard->state[index], slot, {0, parameter.shape().numel()}).view(parameter.shape());
}

std::vector<StateEntry> Optimizer::entries() const {
  std::vector<StateEntry> all;
  for (const Shard& shard : shards_) {
    for (int slot = 0; slot < std::ssize(shard.rules); ++slot) {
      for (size_t index = 0; index < shard.state.size(); ++index) {
        const std::string& name = shard.buffer->slots()[slot].parameter.name();
        all.push_back({fmt::format("{}.state{}", name, index), shard.buffer, slot, shard.state[index]});
      }
    }
  }
  return all;
}

std::map<std::string, int64_t> Optimizer::update_counts() const {
  require(pending_steps_.empty(), "cannot read the optimizer's state between start_step and finish_step");
  std::map<std::string, int64_t> counts;
  for (const Shard& shard : shards_) {
    for (size_t slot = 0; slot < shard.rules.size(); ++slot) {
      counts[shard.buffer->slots()[slot].parameter.name()] = shard.rules[slot].update_count;
    }
  }
  return counts;
}

void Optimizer::set_update_counts(const std::map<std::string, int64_t>& counts) {
  for (Shard& shard : shards_) {
    for (size_t slot = 0; slot < shard.rules.size(); ++slot) {
      shard.rules[slot].update_count = counts.at(shard.buffer->slots()[slot].parameter.name());
    }
  }
}

StateDict Optimizer::state_dict(Extent extent) const {
  StateDict state = read_state(entries(), extent);
  for (const auto& [name, count] : update_counts())
    state[name + kCountSuffix] = Tensor::from(std::vector{count}, {});
  if (fsdp_.loss_scale_) state[kLossScaleKey] = Tensor::from(fsdp_.loss_scale_->state(), {2});
  return state;
}

void Optimizer::load_state_dict(StateDict state, Extent extent) {
  const auto take = [&](const std::string& key, const Shape& shape) {
    auto found = state.extract(key);
    require<InputError>(found && found.mapped() && found.mapped().shape() == shape,
                        "the state dict lacks {} of shape {}", key, shape);
    return found.mapped();
  };
  std::map<std::string, int64_t> counts = update_counts();
  for (auto& [name, count] : counts) {
    count = kernels::dense(take(name + kCountSuffix, {}), int64).to_vector<int64_t>()[0];
    require<InputError>(count >= 0, "the state dict's {}{} cannot be {}", name, kCountSuffix, count);
  }
  std::vector<float> loss_scale;
  if (state.contains(kLossScaleKey)) {
    loss_scale = kernels::to_floats(take(kLossScaleKey, {2}));
    require<InputError>(LossScale::is_state(loss_scale), "the state dict's {} cannot be [{}, {}]",
                        kLossScaleKey, loss_scale[0], loss_scale[1]);
  }
  fsdp_.await_saving();
  write_state(entries(), state, extent);
  set_update_counts(counts);
  if (!loss_scale.empty() && fsdp_.loss_scale_) fsdp_.loss_scale_->restore(loss_scale);
}

}  // namespace sherd
