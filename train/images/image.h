#pragma once

#include <cstdint>
#include <vector>

#include "runtime/file.h"

namespace sherd {

/// Rows of grey or RGB pixels.
struct Image {
  static constexpr int64_t kMostPixels = int64_t{1} << 28;

  int64_t height = 0, width = 0, channels = 0;
  std::vector<uint8_t> pixels;
};

/// Whether a file begins as a JPEG or a PNG does, whatever its name.
bool looks_like_image(const Path& file);

/// Decodes a JPEG or a PNG, upright as its Exif data says, and without its alpha channel. A corrupt one is an
/// `InputError` that names it.
Image decode_image(const Path& file);

}  // namespace sherd
