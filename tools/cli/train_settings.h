#pragma once

#include "tools/cli/job.h"
#include "train/loop.h"

// From flags to the settings of a run.
namespace sherd {

/// The job's flags, with every default filled in that does not depend on the ranks.
Flags resolve_flags(int ranks, const Job& job, DType precision);

LoopOptions make_loop_options(int ranks, const Flags& resolved, const Job& job);
std::unique_ptr<Optimizer> make_optimizer(Fsdp& fsdp, const Flags& flags);

/// A row of the table that `sherd train` and `sherd plan` print.
void print_line(std::string_view topic, const std::string& text);
void print_settings(const Rank& rank, const Flags& flags, const ModelSource& source, const Job& job,
                    const LoopOptions& loop, const Path& out);

}  // namespace sherd
