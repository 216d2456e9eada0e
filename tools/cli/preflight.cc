#include "tools/cli/preflight.h"

#include <algorithm>

#include "fsdp/checkpoints/folder.h"
#include "runtime/agreement.h"
#include "runtime/printable.h"
#include "runtime/rank_memory.h"
#include "tools/cli/proposal.h"
#include "tools/cli/train_flags.h"

namespace sherd {
namespace {

/// Files are compared by their contents, not by their paths.
constexpr std::array kFlagsOfAHost{"data",  "device",  "eval-data", "memory",
                                   "model", "threads", "timeout",   "tokenizer"};

int64_t reduce_min(Rank& rank, int64_t bytes) {
  return std::ranges::min(rank.communicator().gather_values("memory", std::vector{bytes}));
}

}  // namespace

void require_same_flags(Rank& rank, const Flags& given) {
  std::map<std::string, std::string> values;
  for (const Setting& setting : settings_of(given)) {
    if (std::ranges::count(kFlagsOfAHost, setting.name) == 0) values["--" + setting.name] = setting.value;
  }
  require_agreement(rank.communicator(), "settings", values);
}

Flags fit_to_device(Rank& rank, const Job& job, const Flags& resolved) {
  if (rank.gpu() == nullptr) return resolved;
  // Simulated ranks that cannot capture a graph share a GPU.
  const int64_t device_bytes = memory_of(rank) / (rank.gpu()->can_capture() ? 1 : rank.world_size());
  return fit_micro_batch_size(job, resolved, {rank.world_size(), rank.device()},
                              reduce_min(rank, resolved.memory.value_or(get_usable_bytes(device_bytes))));
}

void require_memory(Rank& rank, const Job& job, const Flags& resolved) {
  const int64_t memory = reduce_min(rank, resolved.memory.value_or(memory_of(rank)));
  const int64_t host_memory = reduce_min(rank, host_memory_of(rank));
  if (rank.index() != 0) return;
  const Cluster cluster{rank.world_size(), rank.device()};
  const StepCost cost = rehearse(job, resolved, cluster);
  require<InputError>(
      cost.host_bytes <= host_memory,
      "--offload needs {} of the host's memory for each rank, and a rank has {}. Use more hosts",
      describe_bytes(cost.host_bytes), describe_bytes(host_memory));
  // Not the footprint, since a GPU's allocator gives back what is idle before it fails.
  const int64_t needed = cost.memory.peak;
  if (needed <= memory) return;
  const int64_t room = resolved.memory ? memory : get_usable_bytes(memory);
  fail<InputError>(
      "this job needs {} of memory on each rank, and {} {}. {}", describe_bytes(needed),
      resolved.memory ? "--memory is" : "a rank has", describe_bytes(memory),
      describe_proposal(propose(job, resolved, cluster, Rates::usual(cluster.device), room), cluster.ranks));
}

void require_disk(const Job& job, const Flags& resolved, const RunPaths& run) {
  const std::optional<int64_t> free = run.free_bytes();
  const std::vector<int64_t> saved = CheckpointFolder(run.checkpoints()).steps();
  const int64_t done = saved.empty() ? 0 : saved.front(), steps = resolved.steps.value();
  if (resolved.no_save || !free || done >= steps) return;

  const int64_t state_tensors = resolved.optimizer == "sgd" ? 1 : 2;
  double checkpoint = 0;  // many checkpoints of a vast model would overflow an integer
  for (const Parameter& parameter : job.model->parameters())
    checkpoint += static_cast<double>(parameter.shape().numel() * size_of(fp32) *
                                      (parameter.is_trainable() ? 1 + state_tensors : 1));
  const auto model = static_cast<double>(count_weights(*job.exported.value().model) * size_of(fp32));

  const int64_t every = resolved.save_every.value_or(steps), saves = ceil_div(steps, every) - done / every;
  // A new checkpoint is whole before an old one goes, and the model is written after the last.
  const auto added = [&](int64_t most) {
    return static_cast<double>(std::min(saves, most - std::ssize(saved)));
  };
  const int64_t keep = resolved.keep_checkpoints;
  const double needed =
      std::max(added(std::max(keep, std::ssize(saved)) + 1) * checkpoint, added(keep) * checkpoint + model);
  const auto describe = [](double bytes) {
    return describe_bytes(static_cast<int64_t>(std::min(bytes, 0x1p62)));
  };
  require<InputError>(
      needed <= static_cast<double>(*free),
      "the disk of {} has {} free, and the run needs {}: {} for each checkpoint, and {} for the model. "
      "Make room, or choose another --out or a smaller --keep-checkpoints",
      run.folder.string(), describe_bytes(*free), describe(needed), describe(checkpoint), describe(model));
}

}  // namespace sherd
