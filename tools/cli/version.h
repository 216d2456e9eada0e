#pragma once

#include <string>

namespace sherd {

/// sherd's version, and those of the libraries that each of its back ends has loaded.
std::string describe_version();

}  // namespace sherd
