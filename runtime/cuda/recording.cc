#include "runtime/cuda/recording.h"

#include <cstring>

#include "runtime/random.h"

namespace sherd::cuda {

const uint64_t* Recording::add_key(uint64_t key) {
  if (key_tables_.empty() || key_tables_.back().keys.size() == kKeysPerTable) {
    const MayAllocate allowed;
    void* memory = nullptr;
    check(cudaMalloc(&memory, 2 * kKeysPerTable * sizeof key));
    key_tables_.emplace_back().memory.reset(static_cast<uint64_t*>(memory));
  }
  KeyTable& table = key_tables_.back();
  table.keys.push_back(key);
  return table.memory.get() + 2 * (table.keys.size() - 1);
}

void Recording::upload_keys(Gpu& gpu, const std::function<uint64_t(uint64_t)>& rekey) const {
  for (const KeyTable& table : key_tables_) {
    std::vector<uint64_t> values;
    for (const uint64_t key : table.keys) values.insert(values.end(), {rekey(key), second_key(rekey(key))});
    const std::span bytes = std::as_bytes(std::span(values));
    gpu.upload(reinterpret_cast<std::byte*>(table.memory.get()), std::ssize(bytes),
               [&](std::span<std::byte> piece, int64_t offset) {
                 std::memcpy(piece.data(), bytes.data() + offset, piece.size());
               });
  }
}

}  // namespace sherd::cuda
