#include "models/resnet.h"

namespace sherd {
namespace {

class ConvLayer : public ModuleOf<ConvLayer> {
 public:
  ConvLayer(int64_t inputs, int64_t outputs, int64_t size, int64_t stride, bool relu = true)
      : convolution_(
            add<Convolution>("convolution", inputs, outputs, size, ConvolutionOptions{stride, size / 2})),
        norm_(add<BatchNorm>("normalization", outputs, BatchNormOptions{.relu = relu})),
        stride_(stride) {}

  Variable forward(const Variable& x, const Variable& residual) {
    return norm_.with_residual(convolution_(x), residual);
  }

  ResNet::Cost after(ResNet::Cost cost) const {
    const int64_t side = ceil_div(cost.side, stride_);
    return {side,
            cost.multiply_adds + static_cast<double>(side * side * convolution_.weight.shape().numel())};
  }

 private:
  Convolution& convolution_;
  BatchNorm& norm_;
  int64_t stride_;
};

class Stem final : public ResNet::Stage {
 public:
  Stem(int64_t inputs, int64_t outputs) : layer_(add<ConvLayer>("embedder", inputs, outputs, 7, 2)) {}
  Variable forward(const Variable& x) override { return max_pool(layer_(x, Variable()), {3, 2, 1}); }
  ResNet::Cost after(ResNet::Cost cost) const override {
    cost = layer_.after(cost);
    return {ceil_div(cost.side, 2), cost.multiply_adds};
  }

 private:
  ConvLayer& layer_;
};

struct BlockKind {
  bool is_bottleneck;
  /// Which of a bottleneck's first two layers has the stride.
  bool strides_first;
};

class Block final : public ResNet::Stage {
 public:
  Block(BlockKind kind, int64_t inputs, int64_t outputs, int64_t stride) {
    if (inputs != outputs || stride != 1)
      shortcut_ = &add<ConvLayer>("shortcut", inputs, outputs, 1, stride, false);
    if (kind.is_bottleneck) {
      add_layer(inputs, outputs / 4, 1, kind.strides_first ? stride : 1);
      add_layer(outputs / 4, outputs / 4, 3, kind.strides_first ? 1 : stride);
      add_layer(outputs / 4, outputs, 1, 1);
    } else {
      add_layer(inputs, outputs, 3, stride);
      add_layer(outputs, outputs, 3, 1);
    }
  }

  Variable forward(const Variable& x) override {
    Variable y = x;
    for (size_t i = 0; i + 1 < layers_.size(); ++i) y = layers_[i](y, Variable());
    return layers_.back()(y, shortcut_ != nullptr ? (*shortcut_)(x, Variable()) : x);
  }

  ResNet::Cost after(ResNet::Cost cost) const override {
    if (shortcut_ != nullptr) cost.multiply_adds = shortcut_->after(cost).multiply_adds;
    for (const ConvLayer& layer : layers_) cost = layer.after(cost);
    return cost;
  }

 private:
  void add_layer(int64_t inputs, int64_t outputs, int64_t size, int64_t stride) {
    layers_.emplace_back(
        add<ConvLayer>("layer." + std::to_string(layers_.size()), inputs, outputs, size, stride));
  }

  ConvLayer* shortcut_ = nullptr;
  ModuleList<ConvLayer> layers_;
};

}  // namespace

ResNet::ResNet(const Config& config)
    : channels_(config.size("num_channels", 3)), width_(config.size("embedding_size", 64)) {
  if (config.text("hidden_act", "relu") != "relu") config.refuse("hidden_act", "only relu is supported");
  const std::string layer_type = config.text("layer_type", "bottleneck");
  if (layer_type != "basic" && layer_type != "bottleneck")
    config.refuse("layer_type", "must be basic or bottleneck");
  const BlockKind kind{layer_type == "bottleneck", config.flag("downsample_in_bottleneck", false)};
  const std::vector<int64_t> widths =
      config.sizes("hidden_sizes", {256, 512, 1024, 2048}, kind.is_bottleneck ? 4 : 1, Config::kLargestSize);
  const std::vector<int64_t> depths = config.sizes("depths", {3, 4, 6, 3}, 1, Config::kMostLayers);
  if (depths.size() != widths.size())
    config.refuse("depths", fmt::format("there are {} hidden sizes", widths.size()));

  blocks_.emplace_back(add<Stem>("embedder", channels_, width_));
  for (size_t stage = 0; stage < depths.size(); ++stage) {
    const bool downsamples = stage > 0 || config.flag("downsample_in_first_stage", false);
    for (int64_t layer = 0; layer < depths[stage]; ++layer) {
      blocks_.emplace_back(add<Block>(fmt::format("encoder.stages.{}.layers.{}", stage, layer), kind, width_,
                                      widths[stage], downsamples && layer == 0 ? 2 : 1));
      width_ = widths[stage];
    }
  }
}

double ResNet::training_flops(int64_t side) const {
  Cost cost{side};
  for (const Stage& block : blocks_) cost = block.after(cost);
  return 6 * cost.multiply_adds;  // backward costs twice what forward does
}

std::vector<Variable> ResNet::compute_features(const std::vector<Variable>& views) {
  std::vector<Variable> maps = forward_together(blocks_, views);
  for (Variable& map : maps) map = global_average_pool(map);
  return maps;
}

}  // namespace sherd
