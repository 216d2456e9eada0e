#pragma once

#include "tools/cli/job.h"
#include "train/run_folder.h"

// What `sherd train` makes sure of before it allocates or writes anything. Each throws an `InputError`.
namespace sherd {

/// All ranks have the same flags, but for those that may differ from host to host. Collective.
void require_same_flags(Rank& rank, const Flags& given);

/// Applies `fit_micro_batch_size` for the GPU that has the least memory. Collective.
Flags fit_to_device(Rank& rank, const Job& job, const Flags& resolved);
/// The job's tensors fit in each rank's memory. The error says what would. Collective.
void require_memory(Rank& rank, const Job& job, const Flags& resolved);

/// The disk has room for the checkpoints that the run is sure to write, and for its model.
void require_disk(const Job& job, const Flags& resolved, const RunPaths& run);

}  // namespace sherd
