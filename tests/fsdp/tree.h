#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "autograd/module.h"
#include "models/vision_layers.h"

namespace sherd::test {

class Tree;

/// A recipe for a module: its parameters, its children and its forward.
struct Spec {
  std::vector<Shape> parameters;
  std::vector<Spec> children;
  /// By default, the children one after another.
  std::function<Variable(Tree&, const Variable&)> forward;
  bool is_unit = false;
  bool is_checkpointed = false;
  bool is_frozen = false;
  /// Specs with the same positive number share their first parameter.
  int tie = 0;
  /// If set, the module is a BatchNorm of `channels`.
  std::optional<BatchNormOptions> batch_norm;
  int64_t channels = 0;
};

/// tanh of a linear layer.
Spec dense(int64_t inputs, int64_t outputs);
Spec normalised(int64_t channels, const BatchNormOptions& options);
Spec chain(std::vector<Spec> children);
Spec repeated(int count, const Spec& spec);
Spec function(std::function<Variable(Tree&, const Variable&)> forward, std::vector<Spec> children = {},
              std::vector<Shape> parameters = {});
// Named as in "U(C(m))": a unit of a checkpoint of m.
Spec U(Spec spec);  // NOLINT(readability-identifier-naming)
Spec C(Spec spec);  // NOLINT(readability-identifier-naming)
Spec frozen(Spec spec);
Spec tied(int tie, Spec spec);

/// The module that a `Spec` describes.
class Tree : public ModuleOf<Tree> {
 public:
  using Ties = std::map<int, Parameter>;

  /// A plain tree ignores the spec's units and checkpoints.
  Tree(const Spec& spec, bool is_plain, const std::shared_ptr<Ties>& ties = std::make_shared<Ties>());

  Variable forward(const Variable& x);
  Tree& operator[](size_t child) const { return children_.at(child); }
  const Parameter& weight(size_t index = 0) const { return own_parameters().at(index).parameter; }
  BatchNorm& norm() const { return *norm_; }
  bool is_unit() const { return is_unit_; }

 private:
  std::function<Variable(Tree&, const Variable&)> forward_;
  bool is_unit_;
  ModuleList<Tree> children_;
  BatchNorm* norm_ = nullptr;
};

}  // namespace sherd::test
