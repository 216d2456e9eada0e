#pragma once

#include <string>
#include <vector>

#include "autograd/module.h"

namespace sherd {

/// --freeze. A pattern is a shell wildcard for a tensor's name in the model's files, or for a module above
/// it.
void freeze_matching(Module& model, const std::vector<std::string>& patterns);

}  // namespace sherd
