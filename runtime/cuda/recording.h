#pragma once

#include <vector>

#include "runtime/cuda/api.h"
#include "runtime/gpu.h"

namespace sherd::cuda {

/// The memory that a graph reads each time it runs, other than tensors.
class Recording {
 public:
  /// Pinned memory for a copy to the device.
  std::byte* add_upload(int64_t bytes) { return uploads_.emplace_back(allocate_pinned(bytes)).get(); }
  /// Returns the device address at which each launch provides the replacement of `key`, and then its
  /// `second_key`.
  const uint64_t* add_key(uint64_t key);
  /// Queues the copies that provide `rekey(key)` for each added key.
  void upload_keys(Gpu& gpu, const std::function<uint64_t(uint64_t)>& rekey) const;

 private:
  static constexpr size_t kKeysPerTable = 1024;

  struct KeyTable {
    Owned<uint64_t*, cudaFree> memory;
    std::vector<uint64_t> keys;
  };

  std::vector<Pinned> uploads_;
  std::vector<KeyTable> key_tables_;
};

}  // namespace sherd::cuda
