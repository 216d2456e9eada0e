#pragma once

#include <cstdint>

namespace sherd {

/// Where a GPU's tensor lies. Copies and elementwise kernels reach pinned host memory too, across the bus. On
/// the CPU, both are the device.
enum class Place : uint8_t { device, host };

}  // namespace sherd
