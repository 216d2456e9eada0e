#pragma once

#include <optional>

#include "runtime/file.h"
#include "train/event_file.h"
#include "train/loop.h"

namespace sherd {

/// Fields for a JSON object, as `, "name": value` each. JSON has no NaN or infinity, so those are null.
std::string json_fields(const Scores& scores, std::string_view prefix = "");

/// Where things lie in the folder of a run.
struct RunPaths {
  Path folder;

  Path metrics() const { return folder / "metrics.jsonl"; }
  Path options() const { return folder / "resolved-options.toml"; }
  Path checkpoints() const { return folder / "checkpoints"; }
  Path model() const { return folder / "model"; }
  bool has_checkpoints() const;
  // The folder need not exist yet for these.
  void require_writable() const;
  /// On the checkpoints' disk. Nothing if its file system does not say.
  std::optional<int64_t> free_bytes() const;
};

/// The folder that a run writes to. Only one rank should have one, and only one run can.
class RunFolder {
 public:
  /// Makes a folder below `parent`, named by the time, and returns it.
  static Path make_fresh(const Path& parent);

  /// Changes nothing. Throws an `InputError` if the folder is in use, or holds a run that is not to be
  /// resumed.
  RunFolder(const Path& path, bool resumes);

  const RunPaths& paths() const { return paths_; }
  /// Makes the folder if need be, writes the options, and drops the metrics of later steps.
  void begin(int64_t steps_done, const std::string& options);
  /// Appends a step to metrics.jsonl and to the event file.
  void log(const StepReport& report);
  /// Waits until what was logged is on disk.
  void sync();

 private:
  void lock(OutputFile metrics);
  void write_options(const std::string& options) const;

  RunPaths paths_;
  std::optional<OutputFile> metrics_;
  std::optional<EventFile> events_;
};

}  // namespace sherd
