#pragma once

#include <vector>

#include "train/images/image.h"

namespace sherd {

/// Rows of pixels whose channels are from 0 to 1.
struct Picture {
  int64_t side = 0, channels = 0;
  std::vector<float> values;
};

/// A part of an image, in pixels.
struct Box {
  double top, left, height, width;
};

enum class Interpolation : uint8_t { bilinear, bicubic };

/// Scales a box to a square, averaging where it shrinks.
Picture resample(const Image& image, const Box& box, int64_t side, bool mirror,
                 Interpolation interpolation = Interpolation::bilinear);

Picture gaussian_blur(const Picture& picture, double deviation);

}  // namespace sherd
