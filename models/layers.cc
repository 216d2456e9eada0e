#include "models/layers.h"

#include <cmath>

namespace sherd {
namespace {

int64_t total_outputs(const std::vector<FusedLinear::Part>& parts) {
  int64_t total = 0;
  for (const FusedLinear::Part& part : parts) total += part.outputs;
  return total;
}

}  // namespace

Linear::Linear(int64_t inputs, int64_t outputs, const LinearOptions& options) : layout_(options.layout) {
  const float bound = 1 / std::sqrt(static_cast<float>(inputs));
  weight = parameter("weight",
                     layout_ == WeightLayout::output_major ? Shape{outputs, inputs} : Shape{inputs, outputs},
                     options.initializer ? options.initializer : init::uniform(-bound, bound));
  if (options.bias) bias = parameter("bias", {outputs}, init::constant(0));
}

FusedLinear::FusedLinear(int64_t inputs, std::vector<Part> layers, bool has_bias,
                         const Initializer& initializer)
    : Linear(inputs, total_outputs(layers), {.bias = has_bias, .initializer = initializer}),
      parts(std::move(layers)) {}

Embedding::Embedding(int64_t entries, int64_t width, const Initializer& initializer, int32_t padding_id)
    : padding_id_(padding_id) {
  const Range padding = Range{0, width}.shifted(padding_id * width);
  weight = parameter("weight", {entries, width}, [=](const Tensor& part, int64_t first, uint64_t key) {
    initializer(part, first, key);
    if (const Range mine = padding.shifted(-first).overlap({0, part.numel()}); !mine.empty()) {
      init::constant(0)(part.slice(0, mine), 0, key);
    }
  });
}

Norm::Norm(int64_t width, NormOptions options)
    : weight(parameter("weight", {width}, init::constant(1))),
      bias(options.centered ? parameter("bias", {width}, init::constant(0)) : Parameter()),
      options_(options) {}

OutputHead::OutputHead(const Embedding& embedding, bool is_tied, const Initializer& initializer)
    : weight(is_tied ? tie("weight", embedding.weight)
                     : parameter("weight", embedding.weight.shape(), initializer)) {}

}  // namespace sherd
