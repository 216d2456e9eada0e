#include "testing/training_check.h"

#include <cmath>

#include "autograd/ops/losses.h"
#include "kernels/algebra.h"

namespace sherd::test {
namespace {

constexpr int64_t kGlobalBatch = 7;
constexpr int kSteps = 3;

Tensor rows_for(const TrialStep& step, const std::string& purpose, int view, const Shape& row) {
  Shape shape{kGlobalBatch};
  for (const int64_t size : row) shape.push_back(size);
  const Tensor all = Array::random(shape, derive_key(step.number * 100 + view, purpose)).to_tensor();
  return all.slice(0, Range{0, kGlobalBatch}.part(step.rank, step.world_size));
}

std::unique_ptr<Optimizer> make_optimizer(Fsdp& fsdp, bool uses_adamw) {
  // An epsilon this large keeps Adam from blowing up the rounding in gradients that are nearly zero.
  if (uses_adamw)
    return std::make_unique<AdamW>(fsdp, AdamWOptions{.lr = 0.01, .epsilon = 0.01, .clip_norm = 0.5});
  return std::make_unique<Sgd>(fsdp, SgdOptions{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01});
}

using Copies = std::vector<std::pair<Tensor, Tensor>>;

Copies copy_buffers(Module& model) {
  Copies copies;
  model.for_each_module([&](const std::string& /*path*/, const Module& module) {
    for (const auto& [name, buffer] : module.own_buffers())
      copies.emplace_back(buffer.tensor(), kernels::copy(buffer.tensor(), fp32));
  });
  return copies;
}

/// Returns their norm.
double add_gradients(Fsdp& fsdp, Module& model, const std::string& when, Outcome& outcome) {
  double squares = 0;
  for (const Parameter& parameter : model.parameters()) {
    const Array gradient = Array::of(fsdp.gradient(parameter));
    for (const double value : gradient.values) squares += value * value;
    outcome.values[fmt::format("{} gradient {}", when, parameter.name())] = gradient;
  }
  return std::sqrt(squares);
}

/// Without the weights in the compute dtype, which a unit that is not sharded keeps from step to step.
int64_t count_retained_bytes(const Allocator::Usage& usage, const std::vector<UnitPlan>& plans) {
  const bool has_unsharded_unit = std::ranges::any_of(
      plans, [](const UnitPlan& plan) { return plan.options.group_size == 1 && !plan.parameters.empty(); });
  return usage.held -
         (has_unsharded_unit ? usage.held_by_use[static_cast<size_t>(MemoryUse::gathered_weights)] : 0);
}

/// Each of `parts` is a rank and a world size to run the trial as.
Outcome train(Rank& rank, const MakeTrial& make, const Setup& setup, bool is_plain,
              const std::vector<std::pair<int, int>>& parts) {
  const Trial trial = make(is_plain);
  Module& model = *trial.model;
  FsdpOptions options = setup.fsdp;
  options.wrap = is_plain ? nullptr : trial.wrap;
  Fsdp fsdp(rank, model, options);
  const std::unique_ptr<Optimizer> optimizer = make_optimizer(fsdp, setup.uses_adamw);
  const auto usage = [&] {
    rank.synchronize();
    return rank.allocator()->usage();
  };
  const int64_t baseline = usage().held;

  Outcome outcome;
  const std::vector<UnitPlan> plans = plan_units(rank, model, options);
  for (const UnitPlan& plan : plans)
    outcome.flat_buffers += plan.options.flatten ? 1 : std::ssize(plan.parameters);
  for (int number = 1; number <= kSteps; ++number) {
    const auto note_gradients = [&](const std::string& when) {
      return add_gradients(fsdp, model, fmt::format("step {} {}", number, when), outcome);
    };
    const CollectiveCounts before = fsdp.collectives();
    for (const auto& [index, size] : parts) {
      const auto first_buffers = parts.size() > 1 && index > 0 ? copy_buffers(model) : Copies();
      trial.run({fsdp, number, index, size, note_gradients});
      for (const auto& [live, copy] : first_buffers) kernels::deposit(copy, {live});
    }
    outcome.collectives = fsdp.collectives() - before;
    if (setup.looks_inside && number == 1) outcome.peak_bytes = usage().peak - baseline;
    const double norm = setup.looks_inside ? note_gradients("final") : 0;

    const StepResult result = optimizer->step();
    outcome.values[fmt::format("step {} loss", number)] = {{}, {result.loss}};
    outcome.values[fmt::format("step {} weight", number)] = {{}, {result.weight}};
    outcome.values[fmt::format("step {} norm", number)] = {{}, {result.grad_norm}};
    if (!setup.looks_inside) continue;
    require(std::abs(result.grad_norm - norm) <= 1e-5 * norm,
            "the norm is {}, but each parameter once gives {}", result.grad_norm, norm);
    const int64_t leaked_bytes = count_retained_bytes(usage(), plans) - baseline;
    require(leaked_bytes == 0, "step {} left {} bytes behind", number, leaked_bytes);
  }
  for (const StateDict& state : {fsdp.state_dict(), optimizer->state_dict()}) {
    for (const auto& [name, tensor] : state) outcome.values[name] = Array::of(tensor);
  }
  return outcome;
}

}  // namespace

Variable TrialStep::input(int view, const Shape& row) const { return rows_for(*this, "input", view, row); }

Loss TrialStep::loss(const Variable& output, int view) const {
  return mean_squared_error(output, rows_for(*this, "target", view, output.shape().without(0)));
}

Outcome train_sharded(const MakeTrial& make, const Setup& setup) {
  const std::vector<Outcome> outcomes = on_ranks(
      setup.world_size,
      [&](Rank& rank) { return train(rank, make, setup, false, {{rank.index(), rank.world_size()}}); },
      setup.rank);
  const auto [error, where] = difference(outcomes.back(), outcomes.front());
  require(error == 0, "the first and the last rank differ in {}", where);
  return outcomes.front();
}

Outcome train_reference(const MakeTrial& make, const Setup& setup, bool is_per_rank) {
  std::vector<std::pair<int, int>> parts;
  const int size = is_per_rank ? setup.world_size : 1;
  parts.reserve(size);
  for (int index = 0; index < size; ++index) parts.emplace_back(index, size);
  Rank rank({.threads = 1, .seed = setup.rank.seed, .device = setup.rank.device});
  return train(rank, make,
               {.fsdp = {.precision = setup.fsdp.precision, .fp32_units = setup.fsdp.fp32_units},
                .uses_adamw = setup.uses_adamw,
                .looks_inside = setup.looks_inside},
               true, parts);
}

std::pair<double, std::string> difference(const Outcome& actual, const Outcome& expected) {
  std::pair<double, std::string> worst{0, ""};
  for (const auto& [name, values] : expected.values) {
    // Sums of terms of order 1 may cancel, and their rounding does not shrink with them.
    worst = std::max(worst, {relative_error(actual.values.at(name), values, 0.1), name});
  }
  return worst;
}

void require_sharded_equals_unsharded(const MakeTrial& make, Setup setup, bool is_per_rank) {
  const DType dtype = setup.fsdp.precision.compute;
  for (const int world_size : {1, 2, 3, 8}) {
    setup.world_size = world_size;
    const auto [error, where] =
        difference(train_sharded(make, setup), train_reference(make, setup, is_per_rank));
    require(error <= tolerance_of(dtype),
            "on {} ranks in {}, sharded differs from unsharded by {:.1e}, in {}", world_size, dtype, error,
            where);
  }
}

}  // namespace sherd::test
