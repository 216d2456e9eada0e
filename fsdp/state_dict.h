#pragma once

#include <map>
#include <string>
#include <vector>

#include "fsdp/flat_buffer.h"

namespace sherd {

/// Copies of tensors, by name.
using StateDict = std::map<std::string, Tensor>;

enum class Extent : uint8_t {
  /// Whole tensors on every rank, which load at any world size and wrapping.
  full,
  /// This rank's flat part of each, named "path[begin:end]", which needs no communication. It loads only
  /// where the layout is the same.
  local,
};

/// One slot of a tensor that is laid out like a buffer's master weights.
struct StateEntry {
  std::string name;
  const FlatBuffer* buffer;
  int slot;
  Tensor shard;

  const Shape& shape() const { return buffer->slots()[slot].parameter.shape(); }
  /// The elements that this rank keeps, and their storage.
  Range kept() const { return buffer->kept_of(slot); }
  Tensor part() const { return buffer->part(shard, slot); }
};

StateDict read_state(const std::vector<StateEntry>& entries, Extent extent);
/// Changes nothing unless `state` has just these entries, in their shapes.
void write_state(const std::vector<StateEntry>& entries, const StateDict& state, Extent extent);

}  // namespace sherd
