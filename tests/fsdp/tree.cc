#include "tests/fsdp/tree.h"

#include <cmath>

namespace sherd::test {

Spec dense(int64_t inputs, int64_t outputs) {
  return function(
      [](Tree& self, const Variable& x) { return tanh(linear(x, self.weight(0), self.weight(1))); }, {},
      {{outputs, inputs}, {outputs}});
}

Spec normalised(int64_t channels, const BatchNormOptions& options) {
  return {.batch_norm = options, .channels = channels};
}

Spec chain(std::vector<Spec> children) { return {.children = std::move(children)}; }
Spec repeated(int count, const Spec& spec) { return chain(std::vector(count, spec)); }

Spec function(std::function<Variable(Tree&, const Variable&)> forward, std::vector<Spec> children,
              std::vector<Shape> parameters) {
  return {std::move(parameters), std::move(children), std::move(forward)};
}

Spec U(Spec spec) {
  if (spec.is_unit) spec = chain({spec});
  spec.is_unit = true;
  return spec;
}

Spec C(Spec spec) {
  if (spec.is_unit || spec.is_checkpointed) spec = chain({spec});  // on one module, the unit is the outer
  spec.is_checkpointed = true;
  return spec;
}

Spec frozen(Spec spec) {
  spec.is_frozen = true;
  return spec;
}

Spec tied(int tie, Spec spec) {
  spec.tie = tie;
  return spec;
}

Tree::Tree(const Spec& spec, bool is_plain, const std::shared_ptr<Ties>& ties)
    : forward_(spec.forward), is_unit_(spec.is_unit && !is_plain) {
  for (size_t i = 0; i < spec.parameters.size(); ++i) {
    const Shape& shape = spec.parameters[i];
    const float fan_in = shape.ndim() >= 2 ? static_cast<float>(shape.product(1, shape.ndim())) : 4;
    Parameter own("", shape, init::normal(1 / std::sqrt(fan_in)));
    if (i == 0 && spec.tie > 0) own = ties->try_emplace(spec.tie, own).first->second;
    tie("w" + std::to_string(i), own);
  }
  for (const Spec& child : spec.children) {
    children_.emplace_back(add<Tree>(std::to_string(children_.size()), child, is_plain, ties));
  }
  if (spec.batch_norm) norm_ = &add<BatchNorm>("norm", spec.channels, *spec.batch_norm);
  if (spec.is_frozen) freeze();
  if (spec.is_checkpointed && !is_plain) checkpoint(*this);
}

Variable Tree::forward(const Variable& x) {
  if (forward_) return forward_(*this, x);
  Variable y = norm_ != nullptr ? (*norm_)(x) : x;
  for (Tree& child : children_) y = child(y);
  return y;
}

}  // namespace sherd::test
