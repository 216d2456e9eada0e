#include "runtime/json.h"
#include "runtime/printable.h"
#include "tools/cli/proposal.h"
#include "tools/cli/train_flags.h"
#include "tools/cli/train_settings.h"

namespace sherd {
namespace {

/// In the order of `MemoryUse`.
constexpr std::array kUses{"shards", "optimizer", "gathered_weights", "gradients", "activations"};
static_assert(kUses.size() == BytesByUse().size());

constexpr int64_t kAssumedGpuBytes = int64_t{80} << 30;

struct PlanFlags {
  std::optional<int64_t> ranks;
  std::optional<double> compute_rate, link_speed, group_link_speed;
  bool json = false;

  Rates rates_for(Device device) const {
    const Rates usual = Rates::usual(device);
    return {compute_rate.value_or(usual.teraflops), link_speed.value_or(usual.link),
            group_link_speed.value_or(std::max(usual.group_link, link_speed.value_or(0)))};
  }
};

Json to_json(const Layout& layout) {
  const auto& [flags, cluster, cost, time] = layout;
  Json json{{"ranks", cluster.ranks},
            {"micro_batch_size", cost.micro_batch_size},
            {"sharding", flags.sharding},
            {"recompute", flags.recompute},
            {"flags", layout.command_line()},
            {"peak_bytes", cost.memory.footprint},
            {"host_bytes", cost.host_bytes},
            {"all_gathers", cost.collectives.all_gathers},
            {"reduce_scatters", cost.collectives.reduce_scatters},
            {"collectives", cost.traffic.collectives},
            {"received_bytes", cost.traffic.bytes},
            {"compute_seconds", time.compute},
            {"communication_seconds", time.communication},
            {"step_seconds", time.total}};
  for (size_t use = 0; use < kUses.size(); ++use)
    json["peak_by_use"][kUses[use]] = cost.memory.peak_by_use[use];
  return json;
}

void print_layout(const Layout& layout, const Rates& rates) {
  const auto& [flags, cluster, cost, time] = layout;
  print_line("layout", fmt::format("{} ranks, {}, {}, {}", cluster.ranks,
                                   cluster.device == Device::cuda ? "cuda" : "cpu", flags.precision.value(),
                                   layout.command_line()));
  print_line("memory", describe_bytes(cost.memory.footprint) + " on each rank at its peak");
  const auto print_part = [](std::string name, int64_t bytes) {
    std::ranges::replace(name, '_', ' ');
    print_line("", fmt::format("{:>10}  {}", describe_bytes(bytes), name));
  };
  for (size_t use = 0; use < kUses.size(); ++use) print_part(kUses[use], cost.memory.peak_by_use[use]);
  if (cluster.device == Device::cuda)
    print_part("reserved but idle", cost.memory.footprint - cost.memory.peak);
  if (cost.host_bytes > 0)
    print_line("host", describe_bytes(cost.host_bytes) + " of pinned memory for each rank");
  print_line("traffic", fmt::format("{} all-gathers and {} reduce-scatters in a step; each rank receives {}",
                                    cost.collectives.all_gathers, cost.collectives.reduce_scatters,
                                    describe_bytes(cost.traffic.bytes)));
  print_line(
      "time",
      fmt::format(
          "about {:.3g} s a step: {:.3g} s of arithmetic at {} TFLOP/s, {:.3g} s of traffic at {} GB/s{}",
          time.total, time.compute, rates.teraflops, time.communication, rates.link,
          cost.traffic.bytes_in_groups > 0 ? fmt::format(" ({} in a group)", rates.group_link) : ""));
}

void plan_on_rank(Rank& rank, const Flags& given, const PlanFlags& plan, bool is_for_gpus) {
  const ModelSource source(given);
  Flags flags = given;
  // Any data of the right kind gives the same shapes.
  if (flags.data.empty()) flags.data = {"synthetic"};
  const Cluster cluster{static_cast<int>(plan.ranks.value_or(rank.world_size())),
                        is_for_gpus ? Device::cuda : rank.device()};
  if (is_for_gpus && !flags.precision) flags.precision = "bf16";
  const Job job = make_job(rank, flags, source);
  if (rank.index() != 0) return;

  flags = resolve_flags(cluster.ranks, job, resolve_sharding(flags, job).precision.compute);
  const int64_t gpu_bytes = rank.gpu() != nullptr ? rank.gpu()->total_bytes() : kAssumedGpuBytes;
  flags = fit_micro_batch_size(job, flags, cluster, flags.memory.value_or(get_usable_bytes(gpu_bytes)));
  const Rates rates = plan.rates_for(cluster.device);
  const Layout layout = try_layout(job, flags, cluster, rates);
  const bool fits = layout.cost.memory.footprint <= flags.memory.value_or(INT64_MAX);
  const std::optional<Layout> proposal =
      flags.memory ? propose(job, flags, cluster, rates, *flags.memory) : std::nullopt;
  const int64_t parameters = count_weights(*job.model);

  if (plan.json) {
    Json json = to_json(layout);
    json["parameters"] = parameters;
    if (cluster.device == Device::cuda) {
      const StepCost cost = rehearse(job, flags, cluster, /*counts_kernels=*/true);
      json.update({{"kernel_launches", cost.kernel_launches}, {"kernel_bytes", cost.kernel_bytes}});
    }
    if (flags.memory) json.update({{"fits", fits}, {"proposal", proposal ? to_json(*proposal) : Json()}});
    fmt::print("{}\n", json.dump());
    return;
  }
  print_line("model", fmt::format("{}, {} parameters", source.description, parameters));
  print_line("step", fmt::format("batch size {}, {} {}", flags.batch_size.value(),
                                 flags.batch_size.value() * job.items_per_sample, job.item));
  print_layout(layout, rates);
  if (!flags.memory) return;
  fmt::print("\nThis {} in {}. {}\n", fits ? "fits" : "does not fit", describe_bytes(*flags.memory),
             describe_proposal(proposal, cluster.ranks));
  if (!proposal || (fits && proposal->command_line() == layout.command_line())) return;
  fmt::print("\n");
  print_layout(*proposal, rates);
}

void run_plan(CommandLine& line) {
  PlanFlags plan;
  const FlagList list = line.group("Plan");
  list.add("--ranks", plan.ranks, count_from(1, 1 << 16),
           "How many the job will have (as many as run this command)");
  list.add("--compute-rate", plan.compute_rate, from_to(1e-6, 1e9),
           "TFLOP/s that a rank achieves (0.1; 400 on a GPU)");
  list.add("--link-speed", plan.link_speed, from_to(1e-6, 1e9),
           "GB/s that a rank receives in a collective (5; 50 on a GPU)");
  list.add("--group-link-speed", plan.group_link_speed, from_to(1e-6, 1e9),
           "The same within a --shard-group (5; 300 on a GPU; at least --link-speed)");
  list.add("--json", plan.json, "Print one JSON object");
  Flags flags = read_train_flags(line);
  flags.command = Command::plan;
  flags.eval_data.clear();
  flags.eval_every.reset();
  // A plan for GPUs needs none.
  const bool is_for_gpus = flags.device == "cuda";
  if (is_for_gpus) flags.device = "cpu";
  run_on_ranks(flags, [&](Rank& rank) { plan_on_rank(rank, flags, plan, is_for_gpus); });
}

const Subcommand command(
    "plan",
    "Find the memory, traffic and time of a training step, without running it. It takes the flags of train.",
    "  sherd plan --model llama/ --ranks 64 --device cuda --batch-size 512 --memory 80GiB\n", run_plan);

}  // namespace
}  // namespace sherd
