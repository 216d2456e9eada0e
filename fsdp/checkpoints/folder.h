#pragma once

#include <vector>

#include "fsdp/checkpoints/manifest.h"
#include "runtime/file.h"

namespace sherd {

/// A folder of checkpoints. Each is written under another name, and gets its own only once it is whole and on
/// disk. Nothing here deletes a file that is not a shard or a manifest.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(Path path) : path_(std::move(path)) {}

  const Path& path() const { return path_; }
  Path path_of(int64_t step) const;
  Path partial_path_of(int64_t step) const;
  /// Of the checkpoints that were finished, newest first.
  std::vector<int64_t> steps() const;

  /// Clears away what was never finished, and makes the folder for a step's shards.
  void begin(int64_t step) const;
  /// Once the shards are on disk.
  void commit(const Manifest& manifest) const;
  /// Deletes all but the newest few. One that holds anything else, or is a link, stays whole.
  void prune(int64_t keep) const;
  /// Renames a checkpoint so that it no longer counts, and returns where it is.
  Path set_aside(int64_t step) const;

 private:
  std::vector<int64_t> steps_with(std::string_view suffix) const;

  Path path_;
};

}  // namespace sherd
