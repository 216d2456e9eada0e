#pragma once

#include <string>
#include <vector>

#include "fsdp/options.h"

namespace sherd {

struct UnitPlan {
  std::string name;
  /// Several if they are batched.
  std::vector<Module*> modules;
  std::vector<NamedParameter> parameters;
  std::vector<NamedBuffer> buffers;
  /// With the group size resolved.
  UnitOptions options;
};

/// Gives each parameter to the innermost unit that holds all its names. Units left with nothing are dropped.
std::vector<UnitPlan> plan_units(const Rank& rank, Module& root, const FsdpOptions& options);

}  // namespace sherd
