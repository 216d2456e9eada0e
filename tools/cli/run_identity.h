#pragma once

#include "fsdp/checkpoints/reader.h"
#include "tools/cli/job.h"

// What `sherd train` notes in a checkpoint: which run it belongs to, and how to export it.
namespace sherd {

/// All that makes two runs the same one: the model that they began with, the data, and the flags that decide
/// the result by more than rounding.
class RunIdentity {
 public:
  /// The job's parameters must still have their initialisers.
  RunIdentity(const Flags& resolved, const ModelSource& source, const Job& job);

  /// The model must be in its `Fsdp`.
  Notes notes_with(const ModelExport& exported) const;
  /// Throws an `InputError` that names each difference from the run that wrote `notes`.
  void require_same(const Notes& notes, const Path& run) const;

  const std::map<std::string, std::string>& traits() const { return traits_; }

 private:
  /// Such as "--lr", or "config.n_layer".
  std::map<std::string, std::string> traits_;
};

ExportPlan export_plan_in(CheckpointReader& checkpoint);

}  // namespace sherd
