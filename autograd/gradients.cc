#include "autograd/gradients.h"

#include "kernels/algebra.h"

namespace sherd {

bool Gradients::is_wanted(int input) const {
  const Edge& edge = node_.inputs.at(input);
  return edge.node || edge.parameter;
}

void Gradients::add(int input, const Tensor& gradient, const Tensor& row_sum) {
  if (!is_wanted(input)) return;
  const Edge& edge = node_.inputs[input];
  require(gradient && gradient.shape() == edge.shape,
          "{}: input {} has shape {}, but its gradient has shape {}", node_.op, input, edge.shape,
          gradient.shape());
  if (edge.parameter) {
    kernels::deposit(gradient, destination(input));
  } else {
    contributions_.push_back({&edge, {gradient, row_sum}});
  }
}

Tensor Gradients::allocate_row_sum(int input) const {
  const Edge& edge = node_.inputs.at(input);
  return edge.node && edge.node->uses_row_sum ? Tensor::empty({edge.shape[-1]}, fp32) : Tensor();
}

Tensor Gradients::take_accumulated(int input) {
  const Edge& edge = node_.inputs.at(input);
  const auto found = accumulated_.find(edge.node.get());
  return found != accumulated_.end() ? std::exchange(found->second[edge.output], {}).tensor : Tensor();
}

kernels::Destination Gradients::destination(int input, DType dtype) {
  if (!is_wanted(input)) return {};
  const Edge& edge = node_.inputs[input];
  if (edge.parameter) return edge.parameter.unit()->gradient(edge.parameter);
  contributions_.push_back({&edge, {Tensor::empty(edge.shape, dtype)}});
  return {contributions_.back().gradient.tensor};
}

}  // namespace sherd
