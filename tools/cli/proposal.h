#pragma once

#include "tools/cli/rehearsal.h"

// Estimates the time of a step, and looks for the fastest way to fit a job into some memory.
namespace sherd {

/// What each rank achieves.
struct Rates {
  /// Round figures for a kind of device.
  static Rates usual(Device device);

  double teraflops = 0;
  /// In GB/s received: over all ranks or across shard groups, and within a group.
  double link = 0, group_link = 0;
};

struct StepTime {
  double compute = 0, communication = 0;
  /// A GPU does both at once, and a CPU one after the other.
  double total = 0;
};

/// A way to run a job, and what it costs.
struct Layout {
  /// Resolved ones.
  Flags flags;
  Cluster cluster;
  StepCost cost;
  StepTime time;

  /// The flags that choose it, as on a command line.
  std::string command_line() const;
};

Layout try_layout(const Job& job, const Flags& resolved, Cluster cluster, const Rates& rates);

/// The fastest micro-batch size, recomputation and sharding that need at most `memory` on each rank. If there
/// is none, the same for the first doubling of the ranks that has one.
std::optional<Layout> propose(const Job& job, const Flags& resolved, Cluster cluster, const Rates& rates,
                              int64_t memory);

/// The part of a device's memory that a plan may fill. The rest is for the program, its libraries and their
/// workspaces.
inline int64_t get_usable_bytes(int64_t device_bytes) { return device_bytes / 10 * 9; }

/// On a GPU, unless --micro-batch-size was given, sets it to the largest that needs at most `memory`, or
/// to 1.
Flags fit_micro_batch_size(const Job& job, Flags resolved, Cluster cluster, int64_t memory);

/// A sentence on a proposal for a job that was meant for so many ranks.
std::string describe_proposal(const std::optional<Layout>& proposal, int ranks);

}  // namespace sherd
