#include "fsdp/state_dict.h"

#include <set>

#include "kernels/algebra.h"

namespace sherd {
namespace {

std::string key_of(const StateEntry& entry, Extent extent) {
  const Range kept = entry.kept();
  return extent == Extent::full ? entry.name : fmt::format("{}[{}:{}]", entry.name, kept.begin, kept.end);
}

Shape shape_of(const StateEntry& entry, Extent extent) {
  return extent == Extent::full ? entry.shape() : Shape{entry.kept().size()};
}

}  // namespace

StateDict read_state(const std::vector<StateEntry>& entries, Extent extent) {
  StateDict state;
  for (const StateEntry& entry : entries) {
    const Shape shape = shape_of(entry, extent);
    state[key_of(entry, extent)] =
        extent == Extent::full
            ? entry.buffer->collect(entry.shard, entry.slot, {0, shape.numel()}).view(shape)
            : kernels::copy(entry.part(), fp32);
  }
  return state;
}

void write_state(const std::vector<StateEntry>& entries, const StateDict& state, Extent extent) {
  std::set<std::string> known;
  for (const StateEntry& entry : entries) {
    const std::string& key = *known.insert(key_of(entry, extent)).first;
    const auto found = state.find(key);
    require<InputError>(found != state.end() && found->second, "the state dict lacks {}", key);
    require<InputError>(found->second.shape() == shape_of(entry, extent),
                        "the state dict's {} has shape {}, not {}", key, found->second.shape(),
                        shape_of(entry, extent));
  }
  for (const auto& [key, tensor] : state)
    require<InputError>(known.contains(key), "the state dict's {} has no place", key);

  for (const StateEntry& entry : entries) {
    const Tensor& given = state.at(key_of(entry, extent));
    const Tensor flat = kernels::dense(given).view({given.numel()});
    kernels::deposit(extent == Extent::full ? flat.slice(0, entry.kept()) : flat, {entry.part()});
  }
}

}  // namespace sherd
