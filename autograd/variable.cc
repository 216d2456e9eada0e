#include "autograd/variable.h"

#include "autograd/call.h"
#include "autograd/tape.h"
#include "kernels/algebra.h"

namespace sherd {

Value::Value(Tensor tensor) : tensor_(std::move(tensor)) {
  require(is_floating(tensor_.dtype()),
          "ops take floating-point tensors, not {}: convert it with kernels::copy", tensor_.dtype());
}

DType Value::dtype() const { return parameter_ ? parameter_.unit()->dtype() : tensor_.dtype(); }

Tensor Value::tensor() const {
  if (!parameter_) return tensor_;
  const std::shared_ptr<Unit> unit = parameter_.unit();
  const CallGuard call(unit);
  return unit->weights(parameter_);
}

Variable Variable::leaf(Tensor tensor) {
  auto node = std::make_shared<Node>("leaf", std::vector<Edge>(), 1);
  node->is_leaf = true;
  return {std::move(tensor), std::move(node), 0};
}

Tensor Variable::gradient() const {
  require(node_ && node_->is_leaf, "only a leaf keeps its gradient; a parameter's is in its sherd::Fsdp");
  return node_->leaf_gradient;
}

std::vector<float> Variable::to_floats() const { return kernels::to_floats(tensor()); }

float Variable::item() const {
  require(shape().numel() == 1, "item: shape {} is not one element", shape());
  return to_floats().front();
}

}  // namespace sherd
