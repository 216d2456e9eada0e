#pragma once

#include <memory>
#include <vector>

#include "runtime/transport.h"

namespace sherd {

/// Connected transports for `size` ranks that are threads of this process.
std::vector<std::unique_ptr<Transport>> make_thread_transports(int size);

}  // namespace sherd
