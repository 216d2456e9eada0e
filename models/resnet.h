#pragma once

#include <memory>
#include <vector>

#include "models/config.h"
#include "models/vision_layers.h"

namespace sherd {

/// A ResNet without a head, as Transformers' ResNetModel.
class ResNet : public ModuleOf<ResNet> {
 public:
  /// Of the convolutions on one square image, up to a feature map of this side.
  struct Cost {
    int64_t side;
    double multiply_adds = 0;
  };

  /// The stem, or a residual block.
  class Stage : public ModuleOf<Stage> {
   public:
    virtual Variable forward(const Variable& x) = 0;
    /// What it makes of the cost so far.
    virtual Cost after(Cost cost) const = 0;
  };

  explicit ResNet(const Config& config);

  /// The fp32 [batch, width] features of each batch of images, which may differ in size. All go through a
  /// block before any goes on, so its weights are gathered once.
  std::vector<Variable> features(const std::vector<Variable>& views) {
    return call(&ResNet::compute_features, views);
  }
  Variable forward(const Variable& images) { return compute_features({images}).front(); }

  /// Of the convolutions in a forward and a backward over one square image.
  double training_flops(int64_t side) const;

  int64_t channels() const { return channels_; }
  int64_t width() const { return width_; }
  /// What to wrap and to checkpoint.
  const ModuleList<Stage>& blocks() const { return blocks_; }

 private:
  std::vector<Variable> compute_features(const std::vector<Variable>& views);

  int64_t channels_, width_;
  ModuleList<Stage> blocks_;
};

}  // namespace sherd
