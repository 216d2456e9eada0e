#pragma once

#include <string>
#include <vector>

namespace sherd {

/// ". Did you mean ...?" with the known word that is nearest to one which was mistyped. Empty if none is
/// near.
std::string suggestion_for(std::string_view typed, const std::vector<std::string>& known);

}  // namespace sherd
