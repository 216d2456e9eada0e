#pragma once

#include <string>

namespace sherd::kernels::cuda {

/// Says that a vendor's library is bypassed for a slower path. Each distinct `message` is printed once.
void report_fallback(const std::string& message);

}  // namespace sherd::kernels::cuda
