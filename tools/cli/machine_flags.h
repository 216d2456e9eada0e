#pragma once

#include "runtime/launch.h"
#include "tools/cli/command_line.h"

namespace sherd {

/// Where and how a command runs.
struct MachineFlags {
  std::optional<std::string> precision;
  std::string sharding = "full";
  int shard_group = 0;
  std::string device = "auto";
  LaunchOptions launch;
};

/// The heading in --help of the flags that `add_rank_flags` adds.
inline constexpr const char* kDevicesAndRanks = "Devices and ranks";

void add_machine_flags(CommandLine& line, MachineFlags& flags);
/// All but precision and sharding.
void add_rank_flags(CommandLine& line, MachineFlags& flags);

/// Runs `body` on every rank that the flags ask for.
void run_on_ranks(const MachineFlags& flags, const std::function<void(Rank&)>& body);

}  // namespace sherd
