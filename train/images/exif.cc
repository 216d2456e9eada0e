#include "train/images/exif.h"

#include <algorithm>

namespace sherd {
namespace {

/// Zero past the end.
size_t number_at(std::string_view bytes, size_t at, size_t size, bool is_big_endian) {
  if (at + size > bytes.size()) return 0;
  size_t value = 0;
  for (size_t i = 0; i < size; ++i)
    value = value << 8 | static_cast<uint8_t>(bytes[at + (is_big_endian ? i : size - 1 - i)]);
  return value;
}

/// Exif data is a TIFF file: a header that points to a counted list of 12-byte entries.
int orientation_in(std::string_view tiff) {
  constexpr size_t kOrientationTag = 0x0112;
  const auto number = [&](size_t at, size_t size) {
    return number_at(tiff, at, size, tiff.starts_with("MM"));
  };
  const size_t list = number(4, 4);
  for (size_t index = 0; index < number(list, 2); ++index) {
    const size_t entry = list + 2 + 12 * index, value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

}  // namespace

int exif_orientation(std::string_view jpeg) {
  constexpr size_t kFirstApplication = 0xFFE0, kExif = 0xFFE1;
  constexpr std::string_view kName("Exif\0\0", 6);
  // Application segments come first, each as a marker, a length and its data.
  for (size_t at = 2; number_at(jpeg, at, 2, true) >= kFirstApplication && at + 4 <= jpeg.size();) {
    const size_t length = number_at(jpeg, at + 2, 2, true);
    const std::string_view data = jpeg.substr(at + 4, length);
    if (number_at(jpeg, at, 2, true) == kExif && data.starts_with(kName))
      return orientation_in(data.substr(kName.size()));
    at += 2 + length;
  }
  return 1;
}

Image upright(Image image, int orientation) {
  if (orientation == 1) return image;
  const bool swaps_axes = orientation >= 5;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image result = image;
  if (swaps_axes) std::swap(result.height, result.width);
  for (int64_t row = 0; row < image.height; ++row) {
    for (int64_t column = 0; column < image.width; ++column) {
      const int64_t y = reverses_rows ? image.height - 1 - row : row,
                    x = reverses_columns ? image.width - 1 - column : column;
      const int64_t place = swaps_axes ? x * result.width + y : y * result.width + x;
      std::copy_n(&image.pixels[(row * image.width + column) * image.channels], image.channels,
                  &result.pixels[place * image.channels]);
    }
  }
  return result;
}

}  // namespace sherd
