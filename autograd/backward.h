#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "autograd/loss.h"

namespace sherd {

struct BackwardOptions {
  /// Keep what the ops saved, for another backward through the same graph.
  bool keep_graph = false;
};

/// Adds the gradient of `loss` to every parameter and leaf that it reaches, and returns its value.
/// Collective.
LossValue backward(const Loss& loss, const BackwardOptions& options = {});

/// The backward in progress, for parameters' hooks and ops' backward functions.
class RunningBackward {
 public:
  /// Gets the loss's value, or null if backward failed.
  using FinalCallback = std::function<void(const LossValue* value)>;

  static RunningBackward& current();

  /// Callbacks run once each, in order, when backward ends, and also when it throws.
  void queue_final_callback(FinalCallback callback) { callbacks_.push_back(std::move(callback)); }

  /// For hooks: asks that gradients be multiplied by `scale`, to keep them in fp16's range. The least one
  /// wins.
  void request_loss_scale(float scale) { loss_scale_ = std::min(scale, loss_scale_.value_or(scale)); }
  float loss_scale() const { return loss_scale_.value_or(1); }

 private:
  friend LossValue backward(const Loss& loss, const BackwardOptions& options);

  std::vector<FinalCallback> callbacks_;
  std::optional<float> loss_scale_;
};

}  // namespace sherd
