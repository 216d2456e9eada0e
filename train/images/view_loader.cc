#include "train/images/view_loader.h"

#include "runtime/random.h"
#include "train/run_ahead.h"

namespace sherd {

std::vector<Variable> ImageBatch::views() const {
  std::vector<Variable> all;
  all.reserve(shapes.size());
  for (size_t view = 0; view < shapes.size(); ++view)
    all.emplace_back(Tensor::from(values[view], shapes[view]));
  return all;
}

std::shared_ptr<const ImageBatch> ViewLoader::load(const MicroBatch& batch) const {
  const int64_t count = std::ssize(batch.samples), channels = std::ssize(normalisation.mean);
  const auto result = std::make_shared<ImageBatch>();
  for (const ViewRecipe& recipe : recipes) {
    result->shapes.push_back(shape_of(recipe, count));
    result->values.emplace_back(result->shapes.back().numel());
  }
  for (const int64_t sample : batch.samples) {
    if (images->has_labels()) result->classes.push_back(images->labels[sample]);
  }

  const auto render = [&](Range part) {
    for (int64_t index = part.begin; index < part.end; ++index) {
      const Image image = images->load(batch.samples[index]);
      KeySequence keys{derive_key(key, batch.position + index)};
      for (size_t view = 0; view < recipes.size(); ++view) {
        const Picture picture = make_view(image, recipes[view], channels, keys.next());
        float* const place = &result->values[view][index * picture.values.size()];
        for (int64_t channel = 0; channel < channels; ++channel) {
          const float mean = normalisation.mean[channel], scale = 1 / normalisation.deviation[channel];
          for (size_t i = channel; i < picture.values.size(); i += channels)
            place[i] = (picture.values[i] - mean) * scale;
        }
      }
    }
  };
  share_among_threads({0, count}, threads, render);
  return result;
}

}  // namespace sherd
