#pragma once

#include <memory>
#include <vector>

#include "autograd/variable.h"
#include "train/images/augment.h"
#include "train/images/image_set.h"
#include "train/objective.h"

namespace sherd {

/// What is subtracted from each channel, and what it is then divided by. Their size is the number of
/// channels.
struct Normalisation {
  std::vector<float> mean, deviation;
};

/// A micro-batch of images on the host.
struct ImageBatch {
  /// For each recipe, [images, side, side, channels].
  std::vector<Variable> views() const;
  Tensor labels() const { return Tensor::from(classes, {std::ssize(classes)}); }

  std::vector<Shape> shapes;
  std::vector<std::vector<float>> values;
  std::vector<int32_t> classes;
};

/// Decodes each image once, and cuts a view from it by each recipe. What is random depends only on the key
/// and on the sample's position in the run, so it is the same on any number of ranks.
struct ViewLoader {
  std::shared_ptr<const ImageBatch> load(const MicroBatch& batch) const;
  Shape shape_of(const ViewRecipe& recipe, int64_t count) const {
    return {count, recipe.side, recipe.side, std::ssize(normalisation.mean)};
  }

  std::shared_ptr<const ImageSet> images;
  std::vector<ViewRecipe> recipes;
  Normalisation normalisation;
  uint64_t key = 0;
  int threads = 1;
};

}  // namespace sherd
