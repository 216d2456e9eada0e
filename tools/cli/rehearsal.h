#pragma once

#include <map>

#include "fsdp/flat_buffer.h"
#include "tools/cli/job.h"

namespace sherd {

struct Cluster {
  int ranks = 1;
  Device device = Device::cpu;
};

/// Of training, on the rank that has the most to do.
struct StepCost {
  /// The most samples in one forward, and the forwards in a step.
  int64_t micro_batch_size = 0, micro_batches = 0;
  Allocator::Usage memory;
  /// What a GPU's rank offloads.
  int64_t host_bytes = 0;
  /// In each step but the first, which has yet to learn what to prefetch.
  CollectiveCounts collectives;
  Communicator::Traffic traffic;
  /// If they were counted: the kernels in a step, and by kernel name the bytes that they declare.
  int64_t kernel_launches = 0;
  std::map<std::string, int64_t> kernel_bytes;
};

/// Takes the job's stand-in through the real training loop, on a rank that has only shapes.
StepCost rehearse(const Job& job, const Flags& resolved, Cluster cluster, bool counts_kernels = false);

}  // namespace sherd
