#include "tools/cli/proposal.h"

#include <algorithm>

#include "runtime/printable.h"

namespace sherd {
namespace {

constexpr int kMostRanks = 4096;
constexpr int64_t kLargestMicroBatch = int64_t{1} << 16;

class Search {
 public:
  Search(const Job& job, Cluster cluster, const Rates& rates, int64_t memory)
      : job_(job), cluster_(cluster), rates_(rates), memory_(memory) {}

  /// Whether the layout that needs least memory fits.
  bool has_hope(Flags flags) const {
    flags.sharding = "full";
    flags.shard_group = 0;
    flags.recompute = true;
    return fitting(flags, job_.needs_whole_batch ? share_of(flags) : 1).has_value();
  }

  std::optional<Layout> fastest(const Flags& given) const {
    std::optional<Layout> best;
    for (Flags flags : shardings(given)) {
      for (const bool recompute : {false, true}) {
        flags.recompute = recompute;
        std::optional<Layout> layout = with_largest_micro_batch(flags);
        if (layout && (!best || merit_of(*layout) < merit_of(*best))) best = std::move(layout);
      }
    }
    return best;
  }

  std::optional<Layout> with_largest_micro_batch(const Flags& flags) const {
    int64_t large = job_.needs_whole_batch ? share_of(flags) : std::min(share_of(flags), kLargestMicroBatch);
    std::optional<Layout> best = fitting(flags, large);
    if (best || job_.needs_whole_batch || large == 1) return best;
    best = fitting(flags, 1);
    for (int64_t small = 1; best && small + 1 < large;) {
      const int64_t middle = (small + large) / 2;
      std::optional<Layout> layout = fitting(flags, middle);
      (layout ? small : large) = middle;
      if (layout) best = std::move(layout);
    }
    return best;
  }

 private:
  int64_t share_of(const Flags& flags) const { return ceil_div(flags.batch_size.value(), cluster_.ranks); }

  /// Less is better. Splitting a batch changes what BatchNorm sees, so that comes last.
  std::tuple<bool, double, double> merit_of(const Layout& layout) const {
    return {job_.prefers_whole_batch && layout.cost.micro_batches > 1, layout.time.total,
            layout.time.compute + layout.time.communication};
  }

  std::vector<Flags> shardings(const Flags& given) const {
    std::vector<Flags> all;
    const auto add = [&](const char* sharding, int group) {
      all.emplace_back(given).sharding = sharding;
      all.back().shard_group = group;
    };
    add("full", 0);
    if (cluster_.ranks == 1) return all;
    add("grad-op", 0);
    add("none", 0);
    if (given.shard_group > 0) add("grad-op", given.shard_group);
    if (given.shard_group > 0 || given.sharding == "hybrid") add("hybrid", given.shard_group);
    return all;
  }

  std::optional<Layout> fitting(Flags flags, int64_t micro_batch_size) const {
    flags.micro_batch_size = micro_batch_size;
    Layout layout = try_layout(job_, flags, cluster_, rates_);
    return layout.cost.memory.footprint <= memory_ ? std::optional(std::move(layout)) : std::nullopt;
  }

  const Job& job_;
  Cluster cluster_;
  Rates rates_;
  int64_t memory_;
};

}  // namespace

Rates Rates::usual(Device device) { return device == Device::cuda ? Rates{400, 50, 300} : Rates{0.1, 5, 5}; }

std::string Layout::command_line() const {
  return fmt::format("--micro-batch-size {} --sharding {}{}{}", cost.micro_batch_size, flags.sharding,
                     flags.shard_group > 0 ? fmt::format(" --shard-group {}", flags.shard_group) : "",
                     flags.recompute ? " --recompute" : "");
}

Layout try_layout(const Job& job, const Flags& resolved, Cluster cluster, const Rates& rates) {
  Layout layout{resolved, cluster, rehearse(job, resolved, cluster)};
  StepTime& time = layout.time;
  const auto samples = static_cast<double>(ceil_div(resolved.batch_size.value(), cluster.ranks));
  // A forward is a third of the arithmetic, and recomputation repeats it.
  time.compute =
      samples * job.flops_per_sample * (resolved.recompute ? 4.0 / 3 : 1) / (rates.teraflops * 1e12);
  const Communicator::Traffic& traffic = layout.cost.traffic;
  time.communication = static_cast<double>(traffic.bytes - traffic.bytes_in_groups) / (rates.link * 1e9) +
                       static_cast<double>(traffic.bytes_in_groups) / (rates.group_link * 1e9);
  time.total = cluster.device == Device::cuda ? std::max(time.compute, time.communication)
                                              : time.compute + time.communication;
  return layout;
}

std::optional<Layout> propose(const Job& job, const Flags& resolved, Cluster cluster, const Rates& rates,
                              int64_t memory) {
  if (std::optional<Layout> layout = Search(job, cluster, rates, memory).fastest(resolved)) return layout;
  for (cluster.ranks *= 2; cluster.ranks <= kMostRanks; cluster.ranks *= 2) {
    if (const Search search(job, cluster, rates, memory); search.has_hope(resolved))
      return search.fastest(resolved);
  }
  return std::nullopt;
}

Flags fit_micro_batch_size(const Job& job, Flags resolved, Cluster cluster, int64_t memory) {
  if (cluster.device != Device::cuda || job.resolved.micro_batch_size || job.prefers_whole_batch)
    return resolved;
  const Rates rates = Rates::usual(cluster.device);
  const std::optional<Layout> layout = Search(job, cluster, rates, memory).with_largest_micro_batch(resolved);
  resolved.micro_batch_size = layout ? layout->cost.micro_batch_size : 1;
  return resolved;
}

std::string describe_proposal(const std::optional<Layout>& proposal, int ranks) {
  if (!proposal) {
    return fmt::format(
        "No micro-batch size, recomputation or sharding fits, even on {} ranks. Shorter sequences, "
        "smaller images or a smaller model would need less",
        std::max(ranks, kMostRanks));
  }
  const std::string needs = describe_bytes(proposal->cost.memory.footprint);
  if (proposal->cluster.ranks == ranks)
    return fmt::format("The fastest way to fit needs {}: {}", needs, proposal->command_line());
  return fmt::format("It takes more ranks, each with this much memory. {} would need {} each, with {}",
                     proposal->cluster.ranks, needs, proposal->command_line());
}

}  // namespace sherd
