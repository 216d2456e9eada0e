#include "testing/op_check.h"

#include <numeric>

#include "autograd/backward.h"
#include "autograd/tape.h"
#include "kernels/algebra.h"

namespace sherd::test {
namespace {

/// All of a small input, and otherwise both ends and a random few.
std::vector<int64_t> elements_to_probe(int64_t count) {
  constexpr int64_t kMost = 40;
  std::vector<int64_t> elements(std::min(count, kMost));
  std::iota(elements.begin(), elements.end(), 0);
  if (count <= kMost) return elements;
  for (int64_t i = 1; i < kMost; ++i) elements[i] = static_cast<int64_t>(derive_key(7, i) % count);
  elements.back() = count - 1;
  return elements;
}

Array pick(const Array& array, const std::vector<int64_t>& elements) {
  return Array::generate({std::ssize(elements)},
                         [&](const Shape& at) { return array.values[elements[at[0]]]; });
}

/// The derivatives of weights · reference(inputs) by some elements of one input.
Array finite_differences(const Reference& reference, std::vector<Array> inputs, size_t input,
                         const Array& weights) {
  constexpr double kStep = 1e-6;
  const std::vector<int64_t> elements = elements_to_probe(inputs[input].shape.numel());
  return Array::generate({std::ssize(elements)}, [&](const Shape& at) {
    double& x = inputs[input].values[elements[at[0]]];
    const double centre = x;
    x = centre + kStep;
    const Array above = reference(inputs);
    x = centre - kStep;
    const Array below = reference(inputs);
    x = centre;
    return sum_of(weights.shape.numel(),
                  [&](int64_t i) { return weights.values[i] * (above.values[i] - below.values[i]); }) /
           (2 * kStep);
  });
}

}  // namespace

OpCheck::OpCheck(const std::vector<Shape>& shapes, Op op, const Reference& reference) : op_(std::move(op)) {
  for (const Shape& shape : shapes) inputs_.push_back(Array::random(shape, inputs_.size()));
  expected_ = reference(inputs_);
  weights_ = Array::random(expected_.shape, 99);
  for (size_t i = 0; i < inputs_.size(); ++i)
    slopes_.push_back(finite_differences(reference, inputs_, i, weights_));
}

std::vector<double> OpCheck::errors(DType dtype) const {
  const Override keys(Rank::current().keys(), KeySequence());
  std::vector<Variable> leaves;
  leaves.reserve(inputs_.size());
  for (const Array& input : inputs_) leaves.push_back(Variable::leaf(input.to_tensor(dtype)));
  const Variable result = op_(leaves);
  backward(sum(cast(result, fp32) * weights_.to_tensor()));
  // Inputs are of order 1, so that is the scale of rounding even where a result cancels to nothing.
  std::vector errors{relative_error(Array::of(result.tensor()), expected_, 1)};
  for (size_t i = 0; i < leaves.size(); ++i) {
    require(static_cast<bool>(leaves[i].gradient()), "input {} got no gradient", i);
    const Array gradient = Array::of(leaves[i].gradient());
    const Array probed = pick(gradient, elements_to_probe(gradient.shape.numel()));
    // Against itself, it shows a NaN among the elements that were not probed.
    errors.push_back(std::max(relative_error(probed, slopes_[i], 1), relative_error(gradient, gradient)));
  }
  return errors;
}

Array first_dropout_mask(const Shape& shape, double rate) {
  Rank rank({.threads = 1, .device = Device::cpu});
  rank.keys() = {};
  return Array::of(dropout(kernels::full(shape, 1), rate).tensor());
}

}  // namespace sherd::test
