#include "train/images/augment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "runtime/random.h"

namespace sherd {
namespace {

class Dice {
 public:
  explicit Dice(uint64_t key) : keys_{key} {}
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(keys_.next() >> 11) * 0x1p-53;
  }
  bool chance(double probability) { return between(0, 1) < probability; }

 private:
  KeySequence keys_;
};

Box centre_box(const Image& image, double share) {
  const auto height = static_cast<double>(image.height), width = static_cast<double>(image.width);
  if (share == 0) return {0, 0, height, width};
  const double side = std::min(height, width) * share;
  return {(height - side) / 2, (width - side) / 2, side, side};
}

Box random_box(const Image& image, const ViewRecipe& recipe, Dice& dice) {
  const auto height = static_cast<double>(image.height), width = static_cast<double>(image.width);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double side = std::sqrt(height * width * dice.between(recipe.least_area, recipe.most_area));
    const double stretch = std::pow(4.0 / 3, dice.between(-0.5, 0.5));
    if (side / stretch > height || side * stretch > width) continue;
    return {dice.between(0, height - side / stretch), dice.between(0, width - side * stretch), side / stretch,
            side * stretch};
  }
  return centre_box(image, 1);
}

float luma(const float* rgb) { return 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2]; }

Picture with_channels(Picture picture, int64_t channels) {
  if (picture.channels == channels) return picture;
  Picture result{picture.side, channels, std::vector<float>(picture.side * picture.side * channels)};
  for (size_t i = 0; i < result.values.size(); ++i) {
    result.values[i] = channels == 1 ? luma(&picture.values[3 * i]) : picture.values[i / 3];
  }
  return result;
}

/// Moves each value away from `anchor` by `factor`.
void stretch(Picture& picture, float anchor, double factor) {
  for (float& value : picture.values)
    value = std::clamp(anchor + (value - anchor) * static_cast<float>(factor), 0.0F, 1.0F);
}

/// Scales each pixel's difference from its grey, and turns it around the axis of greys.
void change_colours(Picture& picture, double saturation, double turns) {
  if (picture.channels == 1) return;
  const auto along = static_cast<float>(saturation * std::cos(2 * std::numbers::pi * turns));
  const auto around =
      static_cast<float>(saturation * std::sin(2 * std::numbers::pi * turns) / std::numbers::sqrt3);
  for (size_t at = 0; at < picture.values.size(); at += 3) {
    float* const rgb = &picture.values[at];
    const std::array turned{along * rgb[0] + around * (rgb[2] - rgb[1]),
                            along * rgb[1] + around * (rgb[0] - rgb[2]),
                            along * rgb[2] + around * (rgb[1] - rgb[0])};
    const float lost = luma(rgb) - luma(turned.data());
    for (size_t i = 0; i < 3; ++i) rgb[i] = std::clamp(turned[i] + lost, 0.0F, 1.0F);
  }
}

Picture distort(Picture picture, double strength, Dice& dice) {
  const auto factor = [&] { return dice.between(std::max(0.0, 1 - 0.8 * strength), 1 + 0.8 * strength); };
  if (dice.chance(0.8)) {
    stretch(picture, 0, factor());  // brightness
    const float mean =
        std::reduce(picture.values.begin(), picture.values.end()) / static_cast<float>(picture.values.size());
    stretch(picture, mean, factor());  // contrast
    const double saturation = factor();
    change_colours(picture, saturation, dice.between(-0.2, 0.2) * strength);
  }
  if (dice.chance(0.2)) picture = with_channels(std::move(picture), 1);
  if (dice.chance(0.5))
    picture = gaussian_blur(picture, dice.between(0.1, 2) * static_cast<double>(picture.side) / 224);
  return picture;
}

}  // namespace

Picture make_view(const Image& image, const ViewRecipe& recipe, int64_t channels, uint64_t key) {
  Dice dice(key);
  const Box box = recipe.is_random ? random_box(image, recipe, dice) : centre_box(image, recipe.centre_share);
  Picture view =
      resample(image, box, recipe.side, recipe.is_random && dice.chance(0.5), recipe.interpolation);
  if (recipe.distortion > 0) view = distort(std::move(view), recipe.distortion, dice);
  return with_channels(std::move(view), channels);
}

}  // namespace sherd
