#include "tools/cli/machine_flags.h"

namespace sherd {

void add_machine_flags(CommandLine& line, MachineFlags& flags) {
  const FlagList list = line.group("Precision and sharding");
  list.add("--precision", flags.precision, one_of({"bf16", "fp16", "fp32"}),
           "(bf16 if the device has it, and otherwise fp32)");
  list.add("--sharding", flags.sharding, one_of({"full", "grad-op", "hybrid", "none"}), "(full)");
  list.add("--shard-group", flags.shard_group, count_from(1),
           "Ranks that share one copy of the model (all; for hybrid, a host's)");
  add_rank_flags(line, flags);
}

void add_rank_flags(CommandLine& line, MachineFlags& flags) {
  const FlagList list = line.group(kDevicesAndRanks);
  list.add("--device", flags.device, one_of({"auto", "cpu", "cuda"}), "(auto)");
  list.add("!--nondeterministic", flags.launch.rank.deterministic,
           "Let a GPU's libraries use faster algorithms whose last bits vary");
  list.add("--threads", flags.launch.rank.threads, count_from(1, 1024),
           "CPU threads for each rank (its share of the cores)");
  list.add("--simulate-ranks", flags.launch.simulated_ranks, count_from(1, 1024),
           "Run this many ranks as threads of one process");
  list.add("!--no-shared-window", flags.launch.shared_window,
           "Use MPI messages between ranks on one host too");
  list.add("--timeout", flags.launch.rank.timeout_seconds, from_to(1e-3, 1e6),
           "Seconds that a rank waits for the others (1800)");
}

void run_on_ranks(const MachineFlags& flags, const std::function<void(Rank&)>& body) {
  LaunchOptions options = flags.launch;
  if (flags.device != "auto") options.rank.device = flags.device == "cuda" ? Device::cuda : Device::cpu;
  launch(options, body);
}

}  // namespace sherd
