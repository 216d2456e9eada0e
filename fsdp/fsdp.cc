#include "fsdp/fsdp.h"

#include <algorithm>
#include <cmath>

#include "kernels/algebra.h"

namespace sherd {
namespace {

/// Small models need not be thrifty.
constexpr int64_t kLeastWaitingBytes = int64_t{1} << 20;

}  // namespace

DivideFactors DivideFactors::balanced(int world_size) {
  int pre = 1;
  while (world_size % (2 * pre) == 0 && world_size / pre > pre) pre *= 2;
  return {static_cast<float>(pre), static_cast<float>(world_size) / static_cast<float>(pre)};
}

Fsdp::Fsdp(Rank& rank, Module& model, const FsdpOptions& options)
    : root_{rank}, loss_{kernels::zeros({}), kernels::zeros({})} {
  const DivideFactors divide = options.divide.value_or(DivideFactors::balanced(rank.world_size()));
  require(
      divide.pre > 0 && std::abs(divide.pre * divide.post / static_cast<float>(rank.world_size()) - 1) < 1e-6,
      "the divide factors {} and {} must multiply to the world size, {}", divide.pre, divide.post,
      rank.world_size());
  const std::vector<UnitPlan> plans = plan_units(rank, model, options);
  require_same_on_all_ranks(plans, options);

  int64_t budget = kLeastWaitingBytes;
  for (const UnitPlan& plan : plans) {
    if (plan.parameters.empty()) continue;
    const auto& unit = units_.emplace_back(ShardedUnit::create(root_, plan, divide.pre));
    locations_.insert(unit->locations().begin(), unit->locations().end());
    budget = std::max({budget, 2 * unit->gradient_bytes(), 2 * unit->weight_bytes()});
    if (plan.options.precision.compute == fp16 || plan.options.precision.reduce == fp16)
      loss_scale_.emplace();
  }
  store_buffers(plans);
  root_.pool.set_budget(options.waiting_bytes > 0 ? options.waiting_bytes : budget);
  root_.dummy.set_backward_hook([this] { on_backward_begin(); });
}

void Fsdp::require_same_on_all_ranks(const std::vector<UnitPlan>& plans, const FsdpOptions& options) const {
  // Each description is a collective's label, so a difference is reported like any other disagreement.
  Communicator& communicator = root_.rank.communicator();
  communicator.barrier(fmt::format("{} units, seed {}, {} waiting bytes, pre-divide {}", plans.size(),
                                   root_.rank.seed(), options.waiting_bytes,
                                   options.divide ? options.divide->pre : 0));
  for (const auto& [name, modules, parameters, buffers, unit] : plans) {
    communicator.barrier(
        fmt::format("{}/{}/{}, sharding {} over {}{}{}: {}", unit.precision.compute, unit.precision.reduce,
                    unit.precision.buffers, static_cast<int>(unit.sharding), unit.group_size,
                    unit.flatten ? "" : ", not flat", unit.batched ? ", batched" : "", name));
    for (const auto& [path, parameter] : parameters) {
      communicator.barrier(
          fmt::format("{} {}{}", path, parameter.shape(), parameter.is_trainable() ? "" : " frozen"));
    }
    for (const auto& [path, buffer] : buffers)
      communicator.barrier(fmt::format("{} {}", path, buffer.shape()));
  }
}

void Fsdp::store_buffers(const std::vector<UnitPlan>& plans) {
  std::map<DType, std::vector<NamedBuffer>> by_dtype;
  for (const UnitPlan& plan : plans) {
    for (const NamedBuffer& named : plan.buffers) by_dtype[plan.options.precision.buffers].push_back(named);
  }
  for (const auto& [dtype, buffers] : by_dtype) {
    std::vector<Parameter> handles;
    std::vector<std::shared_ptr<Tensor>> views;
    for (const auto& [path, buffer] : buffers) {
      buffer.bind(path, views.emplace_back(std::make_shared<Tensor>()));
      handles.push_back(buffer);
    }
    FlatBuffer& store = buffer_stores_.emplace_back(root_.rank, root_.counts, "buffers", handles,
                                                    FlatBuffer::Options{.stored = dtype});
    for (int slot = 0; slot < std::ssize(handles); ++slot) {
      *views[slot] = store.part(store.master(), slot).view(handles[slot].shape());
      locations_[handles[slot]] = {&store, slot};
    }
    buffer_views_.insert(buffer_views_.end(), views.begin(), views.end());
  }
}

void Fsdp::share_buffers() const {
  for (const FlatBuffer& store : buffer_stores_)
    root_.rank.communicator().broadcast("buffers", store.master(), 0);
}

bool Fsdp::holds_buffers(const FlatBuffer& buffer) const {
  return std::ranges::any_of(buffer_stores_, [&](const FlatBuffer& store) { return &store == &buffer; });
}

ShardedUnit::Location Fsdp::locate(const Parameter& parameter) const {
  const auto found = locations_.find(parameter);
  require(found != locations_.end(), "parameter {} does not belong to this sherd::Fsdp", parameter.name());
  return found->second;
}

Tensor Fsdp::weights(const Parameter& parameter) const {
  return weights(parameter, {0, parameter.shape().numel()}).view(parameter.shape());
}

Tensor Fsdp::weights(const Parameter& parameter, Range elements) const {
  require(elements.begin >= 0 && elements.end <= parameter.shape().numel(),
          "parameter {} has no elements {} to {}", parameter.name(), elements.begin, elements.end);
  const auto [buffer, slot] = locate(parameter);
  const Tensor result = buffer->collect(buffer->master(), slot, elements);
  if (holds_buffers(*buffer)) root_.rank.communicator().broadcast(parameter.name(), result, 0);
  return result;
}

void Fsdp::assign(const Parameter& parameter, const Initializer& values) {
  require_idle("assign weights");
  const auto [buffer, slot] = locate(parameter);
  on_weights_changed();
  buffer->initialise(slot, values);
}

std::vector<StateEntry> Fsdp::entries() const {
  std::vector<StateEntry> all;
  all.reserve(locations_.size());
  for (const auto& [parameter, at] : locations_)
    all.push_back({parameter.name(), at.buffer, at.slot, at.buffer->master()});
  std::ranges::sort(all, {}, &StateEntry::name);  // the map's order, by address, differs between ranks
  return all;
}

StateDict Fsdp::state_dict(Extent extent) const {
  if (extent == Extent::full) share_buffers();
  return read_state(entries(), extent);
}

void Fsdp::load_state_dict(const StateDict& state, Extent extent) {
  require_idle("load weights");
  await_saving();
  write_state(entries(), state, extent);
  on_weights_changed();
}

void Fsdp::summon(Module& module, WriteBack write_back, const std::function<void(StateDict&)>& use) {
  require_idle("summon weights");
  std::vector<StateEntry> chosen;
  StateDict full;
  {
    struct EndCalls {
      ~EndCalls() { fsdp.release_units(); }
      Fsdp& fsdp;
    } const end_calls{*this};
    for (const Parameter& parameter : module.parameters()) {
      const auto [buffer, slot] = locate(parameter);
      chosen.push_back({parameter.name(), buffer, slot, buffer->master()});
      parameter.unit()->begin_call(Unit::Phase::recompute);
    }
    full = read_state(chosen, Extent::full);
    const Override summoned(root_.is_summoned, true);
    const NoGrad no_grad;
    use(full);
  }
  if (write_back == WriteBack::no) return;
  await_saving();
  write_state(chosen, full, Extent::full);
  on_weights_changed();
}

void Fsdp::reduce_deferred() {
  for (const auto& unit : units_) unit->reduce();
}

Tensor Fsdp::gradient(const Parameter& parameter) {
  require_idle("read a gradient");
  reduce_deferred();
  const auto [buffer, slot] = locate(parameter);
  const double weight =
      root_.rank.communicator().sum_values("a loss's weight", {kernels::to_floats(loss_.weight)[0]})[0];
  if (!buffer->reduced_gradient() || weight == 0) return kernels::zeros(parameter.shape());
  const Tensor sum = buffer->collect(buffer->kept_gradient(), slot, {0, parameter.shape().numel()});
  return kernels::multiply(sum, 1 / weight).view(parameter.shape());
}

void Fsdp::clear_gradients() {
  for (const auto& unit : units_) unit->clear_gradient();
  for (const Tensor& total : {loss_.sum, loss_.weight}) kernels::enqueue(kernels::Fill{total, 0});
}

void Fsdp::require_idle(const char* action) const {
  require(std::ranges::none_of(
              units_, [](const auto& unit) { return unit->is_in_call() || unit->awaits_backward(); }),
          "cannot {} during a forward or a backward", action);
}

void Fsdp::on_backward_begin() {
  RunningBackward& running = RunningBackward::current();
  running.queue_final_callback([this](const LossValue* loss) { on_backward_end(loss); });
  if (loss_scale_) running.request_loss_scale(loss_scale_->value());
  root_.pool.end_forward();
}

void Fsdp::release_units() {
  for (const auto& unit : units_) unit->release();
}

void Fsdp::on_backward_end(const LossValue* loss) {
  release_units();
  if (loss == nullptr) {
    clear_gradients();  // some units have the failed backward's part, and others do not
  } else {
    kernels::deposit(loss->sum, {loss_.sum, true});
    kernels::deposit(loss->weight, {loss_.weight, true});
  }
}

void Fsdp::await_saving() {
  for (const std::shared_future<void>& written : std::exchange(saving_, {})) written.wait();
}

void Fsdp::prepare_update() {
  await_saving();
  ++root_.version;
  root_.pool.end_forward();
  release_units();
}

void Fsdp::on_weights_changed() {
  prepare_update();
  for (const auto& unit : units_) unit->drop_weights();
}

}  // namespace sherd
