#include "tools/cli/freeze.h"

#include <fnmatch.h>

#include <algorithm>

#include "models/stored_tensors.h"

namespace sherd {
namespace {

bool matches(const StoredTensor& tensor, const std::string& pattern) {
  return std::ranges::any_of(tensor.names, [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
           fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace

void freeze_matching(Module& model, const std::vector<std::string>& patterns) {
  const std::vector<StoredTensor> tensors = stored_tensors(model);
  for (const std::string& pattern : patterns) {
    require<InputError>(
        std::ranges::any_of(tensors, [&](const StoredTensor& tensor) { return matches(tensor, pattern); }),
        "--freeze {:?} matches no parameter. They have names like {}", pattern, tensors.back().names.front());
  }
  const auto is_chosen = [&](const StoredTensor& tensor) {
    return std::ranges::any_of(patterns,
                               [&](const std::string& pattern) { return matches(tensor, pattern); });
  };
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (is_chosen(tensors[i])) tensors[i].parameter.freeze();
    if (i == 0 || tensors[i].parameter != tensors[i - 1].parameter) continue;
    require<InputError>(is_chosen(tensors[i]) == is_chosen(tensors[i - 1]),
                        "--freeze must match both {} and {}, or neither: they are parts of one matrix",
                        tensors[i - 1].names.front(), tensors[i].names.front());
  }
  require<InputError>(std::ranges::any_of(model.parameters(), &Parameter::is_trainable),
                      "--freeze leaves no parameter to train");
}

}  // namespace sherd
