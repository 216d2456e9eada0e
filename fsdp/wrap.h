#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "autograd/module.h"

namespace sherd {

struct WrapCandidate {
  const Module& module;
  const std::string& path;
  /// The elements of its parameters that no unit below it has taken.
  int64_t elements;
};

/// Decides which modules become units. It is asked about children before parents. The root always is one.
using WrapPolicy = std::function<bool(const WrapCandidate&)>;

/// Every module of one of these types.
template <class... Types>
WrapPolicy wrap_each() {
  return [](const WrapCandidate& candidate) {
    return (... || (dynamic_cast<const Types*>(&candidate.module) != nullptr));
  };
}

/// Just these modules.
inline WrapPolicy wrap_these(std::vector<const Module*> modules) {
  return [chosen = std::move(modules)](const WrapCandidate& candidate) {
    return std::ranges::find(chosen, &candidate.module) != chosen.end();
  };
}

/// Every module that would make a unit of at least this many elements.
inline WrapPolicy wrap_by_size(int64_t elements) {
  return [=](const WrapCandidate& candidate) { return candidate.elements >= elements; };
}

}  // namespace sherd
