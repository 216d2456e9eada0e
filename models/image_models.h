#pragma once

#include "models/hugging_face.h"
#include "models/layers.h"
#include "models/resnet.h"

namespace sherd {

/// A ResNet and a linear head, as Transformers' ResNetForImageClassification.
class ImageClassifier : public ModuleOf<ImageClassifier> {
 public:
  static constexpr const char* kHeadPath = "classifier.1";
  static TransformersClass kind() { return {"ResNetForImageClassification", "resnet."}; }

  ImageClassifier(const Config& config, int64_t classes)
      : trunk(add<ResNet>("resnet", config)), head(add<Linear>(kHeadPath, trunk.width(), classes)) {}

  /// The logits.
  Variable forward(const Variable& images) { return head(trunk(images)); }

  ResNet& trunk;
  Linear& head;
};

/// A ResNet and SimCLR's projection head, which is of no use after training.
class ContrastiveEncoder : public ModuleOf<ContrastiveEncoder> {
 public:
  static constexpr int64_t kProjectionWidth = 128;
  static TransformersClass trunk_kind() { return {"ResNetModel", "resnet."}; }

  explicit ContrastiveEncoder(const Config& config)
      : trunk(add<ResNet>("resnet", config)),
        hidden_(add<Linear>("projection.0", trunk.width(), trunk.width())),
        output_(add<Linear>("projection.2", trunk.width(), kProjectionWidth)) {}

  /// The projections of all views' images, view after view.
  Variable forward(const std::vector<Variable>& views) {
    return output_(relu(hidden_(concatenate(trunk.features(views), 0))));
  }

  ResNet& trunk;

 private:
  Linear& hidden_;
  Linear& output_;
};

}  // namespace sherd
