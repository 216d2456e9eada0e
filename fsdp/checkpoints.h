#pragma once

#include <future>
#include <memory>
#include <optional>

#include "fsdp/checkpoints/folder.h"
#include "fsdp/checkpoints/reader.h"
#include "fsdp/optimizer.h"

namespace sherd {

class ShardWriter;

struct CheckpointOptions {
  /// How many stay. Older ones go once a new one is on disk.
  int64_t keep = 2;
};

/// What a checkpoint holds besides the state that is loaded.
struct Resumed {
  int64_t step = 0;
  Notes notes;
  /// A sentence on each newer checkpoint that was passed over.
  std::vector<std::string> damaged;
};

/// Saves and loads training between steps: weights, buffers, the optimizer's state, the loss scale and the
/// random state. Each rank writes and reads only its part, in a folder that all of them see. A checkpoint
/// loads at any world size, wrapping and precision.
///
/// Every method is collective.
class Checkpoints {
 public:
  /// May refuse a checkpoint by its notes, by throwing, before anything is loaded.
  using Vet = std::function<void(const Resumed&)>;

  Checkpoints(Optimizer& optimizer, Path folder, const CheckpointOptions& options = {});
  /// A save that has not been finished may be lost.
  ~Checkpoints();

  /// Loads the newest whole checkpoint, and renames the damaged ones after it. Returns nothing if none was
  /// ever finished, and throws an `InputError` if all are damaged.
  std::optional<Resumed> resume(const Vet& vet = {});
  /// Loads one checkpoint, from anywhere. After a `DamagedCheckpoint`, the state is partly overwritten.
  Resumed load(const Path& checkpoint, const Vet& vet = {});

  /// Returns once the checkpoint is on disk. The first rank's notes are the ones kept.
  void save(int64_t step, const Notes& notes = {});
  /// Returns at once. Forwards and backwards go on meanwhile, and the next update waits until the system has
  /// the data. Call `poll` after each step, and `finish` at the end.
  void start_save(int64_t step, const Notes& notes = {});
  /// Makes a started checkpoint visible if all ranks have written their parts. Throws if writing failed.
  void poll();
  /// Waits until a started checkpoint is visible and on disk.
  void finish();
  /// While this is on, no checkpoint is deleted to make way for a newer one.
  void keep_all(bool is_on) { keeps_all_ = is_on; }

  Path path_of(int64_t step) const { return folder_.path_of(step); }

 private:
  /// The model's and the optimizer's, under their names in a manifest.
  std::vector<StateEntry> entries() const;
  void restore(CheckpointReader& reader);
  void commit();

  Optimizer& optimizer_;
  Fsdp& fsdp_;
  Rank& rank_;
  CheckpointFolder folder_;
  CheckpointOptions options_;
  bool keeps_all_ = false;
  /// This rank's share of the save that has been started.
  Manifest manifest_;
  std::unique_ptr<ShardWriter> writer_;
  /// On the first rank.
  std::future<void> committing_;
};

}  // namespace sherd
