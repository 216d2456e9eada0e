#pragma once

#include <memory>
#include <vector>

#include "autograd/parameter.h"

namespace sherd {

struct Node;

/// A tensor, or a parameter whose weights are leased when they are needed. Ops keep these for backward, so a
/// graph never holds gathered weights.
class Value {
 public:
  Value() = default;
  Value(Tensor tensor);
  Value(Parameter parameter) : parameter_(std::move(parameter)) {}

  explicit operator bool() const { return tensor_ || parameter_; }
  const Shape& shape() const { return parameter_ ? parameter_.shape() : tensor_.shape(); }
  int64_t size(int dim) const { return shape()[dim]; }
  DType dtype() const;

  /// The elements, or an absent tensor. For a parameter, outside a call of its unit, this is a call of its
  /// own.
  Tensor tensor() const;
  const Parameter& parameter() const { return parameter_; }
  /// True if this is the only reference to a contiguous tensor, which its owner may then write in place.
  bool can_overwrite() const { return tensor_.can_overwrite(); }

 private:
  Tensor tensor_;
  Parameter parameter_;
};

/// A floating-point value, and its place in the graph. Tensors convert to constants.
class Variable : public Value {
 public:
  Variable() = default;
  Variable(Tensor constant) : Value(std::move(constant)) {}
  Variable(Parameter parameter) : Value(std::move(parameter)) {}
  Variable(Tensor tensor, std::shared_ptr<Node> node, int output)
      : Value(std::move(tensor)), node_(std::move(node)), output_(output) {}

  /// An input that collects its own `gradient()`.
  static Variable leaf(Tensor tensor);
  /// For a leaf, the fp32 sum over the backwards so far, of the gradient of the loss's sum. Absent before
  /// any.
  Tensor gradient() const;

  bool needs_gradient() const { return node_ || (parameter() && parameter().is_trainable()); }
  /// What a backward function should capture: the value, without the graph behind it.
  Value saved() const { return *this; }  // NOLINT(cppcoreguidelines-slicing): that is the point

  /// Waits for the elements.
  std::vector<float> to_floats() const;
  float item() const;

  const std::shared_ptr<Node>& node() const { return node_; }
  int output() const { return output_; }

 private:
  std::shared_ptr<Node> node_;
  int output_ = 0;
};

}  // namespace sherd
