#pragma once

#include <cstdint>
#include <vector>

#include "runtime/file.h"

namespace sherd {

/// An array of unsigned bytes in MNIST's format.
struct IdxArray {
  static constexpr int64_t kMostBytes = int64_t{1} << 32;

  std::vector<int64_t> shape;
  std::vector<uint8_t> values;
};

/// Reads a file that may be gzipped, and must have this many dimensions.
IdxArray read_idx(const Path& file, int dimensions);

}  // namespace sherd
