#include "tools/cli/rehearsal.h"

#include "runtime/shapes_only.h"
#include "tools/cli/train_settings.h"

namespace sherd {
namespace {

/// A first, a middle and a last one. Any more are like the middle one.
constexpr int64_t kMostMicroBatches = 3;
/// The numbers of a micro-batch's samples take real memory.
constexpr int64_t kMostSamples = int64_t{1} << 24;

/// Adds `times` what was sent and launched between two readings of the counters.
void add_between(StepCost& cost, const StepCost& from, const StepCost& to, int64_t times) {
  const auto add = [&](auto part, auto... counts) {
    ((cost.*part.*counts += times * (to.*part.*counts - from.*part.*counts)), ...);
  };
  using Traffic = Communicator::Traffic;
  add(&StepCost::collectives, &CollectiveCounts::all_gathers, &CollectiveCounts::reduce_scatters);
  add(&StepCost::traffic, &Traffic::collectives, &Traffic::bytes, &Traffic::bytes_in_groups);
  cost.kernel_launches += times * (to.kernel_launches - from.kernel_launches);
  for (const auto& [name, bytes] : to.kernel_bytes) {
    const int64_t added = bytes - (from.kernel_bytes.contains(name) ? from.kernel_bytes.at(name) : 0);
    if (added > 0) cost.kernel_bytes[name] += times * added;
  }
}

}  // namespace

StepCost rehearse(const Job& job, const Flags& resolved, Cluster cluster, bool counts_kernels) {
  const LoopOptions real = make_loop_options(cluster.ranks, resolved, job);
  const Range share{0, ceil_div(real.batch_size, cluster.ranks)};
  StepCost cost{.micro_batches = ceil_div(share.size(), real.micro_batch_size)};
  cost.micro_batch_size = share.part(0, cost.micro_batches).size();
  require<InputError>(
      cost.micro_batch_size <= kMostSamples,
      "a micro-batch would have {} samples, and the limit is {}: give a smaller --micro-batch-size",
      cost.micro_batch_size, kMostSamples);
  const int64_t taken = std::min(cost.micro_batches, kMostMicroBatches);

  Rank rank({.threads = 1, .device = cluster.device, .shapes_only = true},
            make_mirror_transport(cluster.ranks));
  const Job stand_in = for_training(job.make_stand_in(), resolved);
  Fsdp fsdp(rank, *stand_in.model, resolve_sharding(resolved, stand_in));
  const std::unique_ptr<Optimizer> optimizer = make_optimizer(fsdp, resolved);

  // Before each forward, and at the end.
  std::vector<StepCost> readings;
  StepCost counters;
  if (counts_kernels) rank.trace().start(nullptr);
  const auto read_counters = [&] {
    counters.collectives = fsdp.collectives();
    counters.traffic = rank.communicator().traffic();
    for (const Trace::Entry& entry : rank.trace().take()) {
      if (entry.kind != Trace::Kind::kernel) continue;
      ++counters.kernel_launches;
      counters.kernel_bytes[entry.name] += entry.bytes;
    }
    readings.push_back(counters);
  };
  Objective objective = stand_in.objective;
  objective.loss = [&](const std::vector<Tensor>& inputs) {
    read_counters();
    return stand_in.objective.loss(inputs);
  };
  train(rank, objective, *optimizer,
        {.steps = 2,
         .batch_size = share.part(taken - 1, cost.micro_batches).end * cluster.ranks,
         .micro_batch_size = cost.micro_batch_size,
         .schedule = real.schedule,
         .shuffle = false},
        [](const StepReport& /*report*/) {});
  read_counters();

  add_between(cost, readings.at(taken), readings.back(), 1);
  if (cost.micro_batches > taken)
    add_between(cost, readings.at(taken + 1), readings.at(taken + 2), cost.micro_batches - taken);
  cost.memory = rank.allocator()->usage();
  if (cluster.device == Device::cuda) cost.host_bytes = rank.allocator(Place::host)->usage().footprint;
  return cost;
}

}  // namespace sherd
