#include "autograd/initializer.h"

#include "kernels/elementwise.h"
#include "kernels/random.h"

namespace sherd::init {
namespace {

Initializer random(kernels::Distribution distribution, float offset, float scale) {
  return [=](const Tensor& part, int64_t first, uint64_t key) {
    kernels::enqueue(kernels::RandomFill{part, distribution, key, first, offset, scale});
  };
}

struct Values {
  std::vector<float> all;

  void operator()(const Tensor& part, int64_t first, uint64_t /*key*/) const {
    require(first + part.numel() <= std::ssize(all), "init::values: {} values are too few", all.size());
    const auto mine = std::as_bytes(std::span(all).subspan(first, part.numel()));
    kernels::enqueue(kernels::Copy{Tensor::from_bytes(mine, part.shape(), fp32), part});
  }
};

}  // namespace

Initializer constant(float value) {
  return [=](const Tensor& part, int64_t /*first*/, uint64_t /*key*/) {
    kernels::enqueue(kernels::Fill{part, value});
  };
}

Initializer normal(float deviation) { return random(kernels::Distribution::normal, 0, deviation); }
Initializer uniform(float low, float high) { return random(kernels::Distribution::uniform, low, high - low); }

Initializer values(std::vector<float> elements) { return Values{std::move(elements)}; }

std::optional<int64_t> count_of(const Initializer& initializer) {
  const auto* const given = initializer.target<Values>();
  return given != nullptr ? std::optional(std::ssize(given->all)) : std::nullopt;
}

}  // namespace sherd::init
