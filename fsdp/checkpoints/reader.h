#pragma once

#include <functional>

#include "fsdp/checkpoints/manifest.h"
#include "runtime/safetensors.h"

namespace sherd {

/// What a program keeps in a checkpoint for itself, such as its settings: any bytes, by name.
using Notes = std::map<std::string, std::string>;

/// Reads any range of any tensor in one checkpoint, a block at a time. It needs no model and no other ranks.
/// What fails its checksum, or cannot be read, is a `DamagedCheckpoint`.
class CheckpointReader {
 public:
  explicit CheckpointReader(Path folder);

  const Path& path() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }
  int64_t step() const { return manifest_.step; }
  Notes notes();
  /// Some elements of a parameter or buffer, by its path: flat, and in fp32.
  Tensor weights(const std::string& path, Range elements);
  /// Overwrites a flat tensor with those elements of one that the manifest names.
  void read(const std::string& name, Range elements, const Tensor& destination);

 private:
  /// Takes some bytes, and the index of their first element.
  using Receiver = std::function<void(std::span<const std::byte>, int64_t first)>;

  void stream(const std::string& name, Range elements, const Receiver& receive);
  void load_block(const std::string& name, const Manifest::Part& part, int64_t index);
  const InputFile& open_shard(int shard);

  Path folder_;
  Manifest manifest_;
  std::map<int, InputFile> shards_;
  /// Where each part lies in its shard. It outlasts the open file, so that each header is parsed only once.
  std::map<int, std::map<std::string, int64_t>> starts_;
  /// The block that was read last, since the next range often begins in it.
  std::vector<std::byte> block_;
  std::pair<const Manifest::Part*, int64_t> block_at_;
};

}  // namespace sherd
