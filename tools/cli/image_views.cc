#include "tools/cli/image_views.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "runtime/json.h"

namespace sherd {
namespace {

/// Images up to this size are tight around their subject, and bear little cropping.
constexpr int64_t kSmallSide = 64;
/// From this size on, Transformers' processor for ResNets squeezes rather than crops.
constexpr int64_t kUncroppedSide = 384;
/// As Pillow numbers them.
constexpr int64_t kBilinear = 2, kBicubic = 3;
constexpr int64_t kMostViews = 64, kLargestSide = 4096;

Config read_preprocessor(const ModelSource& source) {
  const Path file = source.weights / "preprocessor_config.json";
  return !source.weights.empty() && std::filesystem::exists(file) ? Config::read(file)
                                                                  : Config::parse("{}", "");
}

std::vector<int64_t> parse_crops(const std::string& text) {
  std::vector<int64_t> sides;
  std::istringstream stream(text + ",");
  while (stream.peek() != EOF) {
    int64_t count = 0, side = 0;
    char times = 0, comma = 0;
    stream >> count >> times >> side >> comma;
    require<InputError>(stream && times == 'x' && comma == ',' && count > 0 && count <= kMostViews &&
                            side > 0 && side <= kLargestSide,
                        "--crops {:?} is not a list like 2x224,6x96", text);
    sides.insert(sides.end(), count, side);
  }
  require<InputError>(sides.size() >= 2 && sides.size() <= kMostViews, "--crops must give from 2 to {} views",
                      kMostViews);
  std::ranges::sort(sides, std::greater());
  return sides;
}

/// Transformers 4 may write the size as a number, and 5 writes an object.
int64_t stored_side(const Config& preprocessor, int64_t fallback) {
  const bool is_object = preprocessor.has("size") && preprocessor.json().at("size").is_object();
  if (!is_object) return preprocessor.integer("size", fallback, 1, kLargestSide);
  const Config size = preprocessor.object("size");
  return size.integer(size.has("height") ? "height" : "shortest_edge", std::nullopt, 1, kLargestSide);
}

Normalisation read_normalisation(const Config& model, const Config& preprocessor) {
  const int64_t channels = model.size("num_channels", 3);
  if (channels != 1 && channels != 3) model.refuse("num_channels", "images are read as 1 or 3 channels");
  if (!preprocessor.flag("do_normalize", true))
    return {std::vector<float>(channels, 0), std::vector<float>(channels, 1)};
  // ImageNet's for a colour model of our own, and otherwise Transformers' defaults.
  const Normalisation usual = channels == 3 && preprocessor.is_empty()
                                  ? Normalisation{{0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}}
                                  : Normalisation{std::vector(channels, 0.5F), std::vector(channels, 0.5F)};
  Normalisation found{preprocessor.numbers("image_mean", usual.mean),
                      preprocessor.numbers("image_std", usual.deviation)};
  if (std::ranges::min(found.deviation) <= 0) preprocessor.refuse("image_std", "must be positive");
  return found;
}

ViewRecipe read_plain_view(const Config& preprocessor, int64_t side) {
  for (const char* step : {"do_resize", "do_rescale"}) {
    if (!preprocessor.flag(step, true)) preprocessor.refuse(step, "that is not supported");
  }
  if (std::abs(preprocessor.positive("rescale_factor", 1.0 / 255) * 255 - 1) > 1e-6) {
    preprocessor.refuse("rescale_factor", "only 1/255 is supported");
  }
  const double share =
      preprocessor.positive("crop_pct", preprocessor.is_empty() && side <= kSmallSide ? 1 : 0.875);
  if (share > 1) preprocessor.refuse("crop_pct", "must be at most 1");
  const int64_t filter =
      preprocessor.integer("resample", preprocessor.is_empty() ? kBilinear : kBicubic, kBilinear, kBicubic);
  return {side, side >= kUncroppedSide ? 0 : share,
          filter == kBicubic ? Interpolation::bicubic : Interpolation::bilinear};
}

}  // namespace

ImageViews::ImageViews(const Rank& rank, const Flags& flags, const ModelSource& source,
                       std::optional<int64_t> data_side)
    : flags_(flags) {
  const Config preprocessor = read_preprocessor(source);
  const int64_t side = flags.image_size.value_or(stored_side(preprocessor, data_side.value_or(224)));
  sides_ = flags.crops ? parse_crops(*flags.crops) : std::vector(flags.views.value_or(2), side);
  plain_ = read_plain_view(preprocessor, sides_.front());
  loader_ = {.normalisation = read_normalisation(source.config, preprocessor),
             .key = derive_key(rank.seed(), "views"),
             .threads = static_cast<int>(ceil_div(rank.threads(), 4))};
}

ViewLoader ImageViews::plain(std::shared_ptr<const ImageSet> images) const {
  ViewLoader loader = loader_;
  loader.images = std::move(images);
  loader.recipes = {plain_};
  return loader;
}

ViewRecipe ImageViews::random_view(int64_t side, double least_area) const {
  if (flags_.no_augment || is_synthetic(flags_.data))
    return {side, plain_.centre_share, plain_.interpolation};
  return {.side = side,
          .interpolation = plain_.interpolation,
          .is_random = true,
          .least_area = flags_.min_crop.value_or(least_area)};
}

ViewLoader ImageViews::for_classifying(std::shared_ptr<const ImageSet> images) const {
  ViewLoader loader = plain(std::move(images));
  loader.recipes = {random_view(sides_.front(), sides_.front() <= kSmallSide ? 0.85 : 0.08)};
  return loader;
}

ViewLoader ImageViews::for_contrasting(std::shared_ptr<const ImageSet> images) const {
  ViewLoader loader = plain(std::move(images));
  const bool is_small = sides_.front() <= kSmallSide;
  loader.recipes.clear();
  for (const int64_t side : sides_) {
    ViewRecipe& recipe = loader.recipes.emplace_back(random_view(side, is_small ? 0.4 : 0.08));
    if (recipe.is_random) recipe.distortion = is_small ? 0.5 : 1;
    // Smaller views show less of the image, rather than all of it in less detail.
    const double share = static_cast<double>(side) / static_cast<double>(sides_.front());
    recipe.least_area *= share;
    recipe.most_area = share;
  }
  return loader;
}

std::string ImageViews::preprocessor_config() const {
  const Json config{{"image_processor_type", "ConvNextImageProcessor"},
                    {"size", {{"shortest_edge", sides_.front()}}},
                    {"crop_pct", plain_.centre_share > 0 ? plain_.centre_share : 1},
                    {"resample", plain_.interpolation == Interpolation::bicubic ? kBicubic : kBilinear},
                    {"image_mean", loader_.normalisation.mean},
                    {"image_std", loader_.normalisation.deviation}};
  return config.dump(2) + "\n";
}

}  // namespace sherd
