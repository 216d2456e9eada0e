#pragma once

#include "tools/cli/job.h"
#include "train/images/view_loader.h"

namespace sherd {

/// How images become a model's input: from the flags, else the model's preprocessor_config.json, else the
/// data.
class ImageViews {
 public:
  /// `data_side` is the side of the images, if they all have one.
  ImageViews(const Rank& rank, const Flags& flags, const ModelSource& source,
             std::optional<int64_t> data_side);

  /// The middle of each image, for evaluation.
  ViewLoader plain(std::shared_ptr<const ImageSet> images) const;
  ViewLoader for_classifying(std::shared_ptr<const ImageSet> images) const;
  ViewLoader for_contrasting(std::shared_ptr<const ImageSet> images) const;

  /// A preprocessor_config.json that makes Transformers do as `plain` does.
  std::string preprocessor_config() const;

 private:
  ViewRecipe random_view(int64_t side, double least_area) const;

  const Flags& flags_;
  /// Of each view of --crops or --views. The first is the model's own.
  std::vector<int64_t> sides_;
  ViewRecipe plain_;
  ViewLoader loader_;
};

}  // namespace sherd
