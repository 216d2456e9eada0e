#pragma once

#include "train/images/filter.h"

namespace sherd {

/// How one square view is cut from an image. The default changes nothing but the size.
struct ViewRecipe {
  int64_t side = 224;
  /// Without random crops, the view is the middle of the image, with this share of its shorter side. Zero
  /// squeezes in the whole image instead.
  double centre_share = 1;
  Interpolation interpolation = Interpolation::bilinear;

  /// Random crops have between these shares of the area, and are mirrored half the time.
  bool is_random = false;
  double least_area = 0.08, most_area = 1;
  /// SimCLR's s, for changes of colour, grey and blur. Zero leaves them out.
  double distortion = 0;
};

/// A grey or RGB view, whatever the image has. The key decides all that is random.
Picture make_view(const Image& image, const ViewRecipe& recipe, int64_t channels, uint64_t key);

}  // namespace sherd
