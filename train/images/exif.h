#pragma once

#include <string_view>

#include "train/images/image.h"

// Cameras store pixels as the sensor saw them, and note in the Exif data how the camera was held.
namespace sherd {

/// From 1 to 8. It is 1, which changes nothing, if the JPEG has no readable orientation.
int exif_orientation(std::string_view jpeg);

Image upright(Image image, int orientation);

}  // namespace sherd
