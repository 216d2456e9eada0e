#include "train/images/filter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/arithmetic.h"

namespace sherd {
namespace {

/// Along one axis, the pixels that each result is a weighted sum of.
struct Taps {
  /// `weight` gets a distance as a share of `reach`.
  Taps(int64_t pixels, int64_t results, double first_centre, double step, double reach,
       double (*weight)(double))
      : widest(static_cast<int64_t>(2 * reach) + 2), weights(results * widest) {
    for (int64_t result = 0; result < results; ++result) {
      const double centre = first_centre + static_cast<double>(result) * step;
      const Range span = spans.emplace_back(
          Range{std::llround(centre - reach), std::llround(centre + reach)}.overlap({0, pixels}));
      float* const own = &weights[result * widest];
      for (int64_t i = 0; i < span.size(); ++i) {
        own[i] = static_cast<float>(weight((static_cast<double>(span.begin + i) + 0.5 - centre) / reach));
      }
      const float total = std::accumulate(own, own + span.size(), 0.0F);
      for (int64_t i = 0; i < span.size(); ++i) own[i] /= total;
    }
  }

  int64_t widest;
  std::vector<float> weights;
  std::vector<Range> spans;
};

/// Down first, where whole rows are added at a time, and then across.
template <class T>
Picture filter(const std::vector<T>& source, int64_t width, int64_t channels, const Taps& down,
               const Taps& across, float scale) {
  const int64_t side = std::ssize(down.spans);
  const int64_t first = std::min(across.spans.front().begin, across.spans.back().begin);
  const int64_t last = std::max(across.spans.front().end, across.spans.back().end);
  Picture result{side, channels, std::vector<float>(side * side * channels)};
  std::vector<float> line((last - first) * channels);
  for (int64_t y = 0; y < side; ++y) {
    std::ranges::fill(line, 0);
    for (int64_t tap = 0; tap < down.spans[y].size(); ++tap) {
      const float weight = down.weights[y * down.widest + tap] * scale;
      const T* const row = &source[((down.spans[y].begin + tap) * width + first) * channels];
      for (size_t i = 0; i < line.size(); ++i) line[i] += weight * static_cast<float>(row[i]);
    }
    for (int64_t x = 0; x < side; ++x) {
      const float* const weights = &across.weights[x * across.widest];
      const float* const pixels = &line[(across.spans[x].begin - first) * channels];
      for (int64_t channel = 0; channel < channels; ++channel) {
        float sum = 0;
        for (int64_t tap = 0; tap < across.spans[x].size(); ++tap)
          sum += weights[tap] * pixels[tap * channels + channel];
        result.values[(y * side + x) * channels + channel] = sum;
      }
    }
  }
  return result;
}

double triangle(double distance) { return std::max(0.0, 1 - std::abs(distance)); }

/// Keys's kernel with a = -0.5, which reaches two pixels.
double cubic(double halves) {
  const double x = 2 * std::abs(halves);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (x - 1) * (x - 2) * (x - 2);
}

}  // namespace

Picture resample(const Image& image, const Box& box, int64_t side, bool mirror, Interpolation interpolation) {
  const bool is_cubic = interpolation == Interpolation::bicubic;
  const auto scaling = [&](int64_t pixels, double start, double length) {
    const double step = length / static_cast<double>(side);
    return Taps(pixels, side, start + step / 2, step, std::max(1.0, std::abs(step)) * (is_cubic ? 2 : 1),
                is_cubic ? cubic : triangle);
  };
  const Taps across = mirror ? scaling(image.width, box.left + box.width, -box.width)
                             : scaling(image.width, box.left, box.width);
  Picture result = filter(image.pixels, image.width, image.channels,
                          scaling(image.height, box.top, box.height), across, 1.0F / 255);
  for (float& value : result.values) value = std::clamp(value, 0.0F, 1.0F);  // a cubic overshoots at edges
  return result;
}

Picture gaussian_blur(const Picture& picture, double deviation) {
  if (3 * deviation < 1) return picture;  // it would not reach the next pixel
  const Taps taps(picture.side, picture.side, 0.5, 1, 3 * deviation,
                  [](double thirds) { return std::exp(-4.5 * thirds * thirds); });
  return filter(picture.values, picture.side, picture.channels, taps, taps, 1);
}

}  // namespace sherd
