#pragma once

#include <deque>
#include <future>

#include "fsdp/checkpoints/manifest.h"
#include "runtime/file.h"
#include "runtime/tensor.h"

namespace sherd {

/// Writes one rank's file of a checkpoint on another thread, straight from where the tensors are.
class ShardWriter {
 public:
  explicit ShardWriter(int shard) : shard_(shard) {}
  ShardWriter(const ShardWriter&) = delete;
  ShardWriter& operator=(const ShardWriter&) = delete;

  /// `part` is these elements of the flattened tensor. There may be none.
  void add(const std::string& name, const Shape& shape, Range elements, const Tensor& part);
  void add_text(const std::string& name, std::string text);
  /// The tensors that were added must stay as they are until the result is ready.
  std::shared_future<void> start(const Path& folder);

  bool is_done() const { return task_.wait_for(std::chrono::seconds(0)) == std::future_status::ready; }
  /// Waits until the file is on disk, and returns what it holds. Throws if writing failed.
  std::map<std::string, Manifest::Entry> finish();

 private:
  void add(const std::string& name, Manifest::Entry entry, Range elements, std::span<const std::byte> bytes);
  void write(const Path& file, std::promise<void> copied);

  int shard_;
  std::map<std::string, Manifest::Entry> entries_;
  std::map<std::string, std::span<const std::byte>> contents_;
  /// What keeps those bytes alive.
  std::vector<HostBytes> tensors_;
  std::deque<std::string> texts_;
  bool reads_in_place_ = false;
  std::future<void> task_;  // last, so that it ends before the rest is destroyed
};

}  // namespace sherd
