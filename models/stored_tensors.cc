#include "models/stored_tensors.h"

#include <map>

#include "models/layers.h"

namespace sherd {

std::vector<StoredTensor> stored_tensors(Module& model) {
  std::vector<StoredTensor> tensors;
  std::map<std::pair<Parameter, int64_t>, size_t> index_of;
  const auto add = [&](std::string name, const Shape& shape, const Parameter& parameter, int64_t first) {
    const auto [entry, is_new] = index_of.try_emplace({parameter, first}, tensors.size());
    if (is_new) tensors.push_back({{}, shape, parameter, {first, first + shape.numel()}});
    tensors[entry->second].names.push_back(std::move(name));
  };

  model.for_each_module([&](const std::string& path, const Module& module) {
    for (const auto& [name, buffer] : module.own_buffers())
      add(join_path(path, name), buffer.shape(), buffer, 0);
    const auto* const fused = dynamic_cast<const FusedLinear*>(&module);
    for (const auto& [name, parameter] : module.own_parameters()) {
      if (fused == nullptr) {
        add(join_path(path, name), parameter.shape(), parameter, 0);
        continue;
      }
      const std::string parent = path.substr(0, path.rfind('.') + 1);
      int64_t first = 0;
      for (const FusedLinear::Part& part : fused->parts) {
        const Shape shape = parameter.shape().with(0, part.outputs);
        add(join_path(parent + part.name, name), shape, parameter, first);
        first += shape.numel();
      }
    }
  });
  return tensors;
}

}  // namespace sherd
