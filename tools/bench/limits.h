#pragma once

#include "runtime/dtype.h"

// What one core of this machine can do at best. Each is measured on first use, on the current rank.
namespace sherd::bench {

double peak_flops(DType dtype);
/// Read plus written, in a copy that no cache holds.
double peak_bytes_per_second();

}  // namespace sherd::bench
