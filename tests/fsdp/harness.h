#pragma once

#include "testing/training_check.h"
#include "tests/fsdp/tree.h"
#include "tests/support/testing.h"

// The kit's trials, on models that are trees.
namespace sherd::test {

struct Step : TrialStep {
  Tree& model;
};

inline WrapPolicy wrap_marked() {
  return [](const WrapCandidate& candidate) {
    const auto* const tree = dynamic_cast<const Tree*>(&candidate.module);
    return tree != nullptr && tree->is_unit();
  };
}

struct Scenario {
  Trial operator()(bool is_reference) const {
    const auto tree = std::make_shared<Tree>(model, is_reference);
    return {tree, wrap_marked(), [tree, body = run](const TrialStep& step) { body({step, *tree}); }};
  }

  std::string name;
  Spec model;
  /// The forwards and backwards of one step. By default, one of each.
  std::function<void(const Step&)> run = [](const Step& step) {
    backward(step.loss(step.model(step.input())));
  };
  bool is_per_rank = false;
};

inline Outcome train_sharded(const Scenario& scenario, const Setup& setup) {
  return train_sharded(MakeTrial(scenario), setup);
}

inline Outcome train_reference(const Scenario& scenario, const Setup& setup) {
  return train_reference(MakeTrial(scenario), setup, scenario.is_per_rank);
}

inline void check_equal(const Scenario& scenario, const Setup& setup = {}) {
  INFO(scenario.name);
  CHECK_NOTHROW(require_sharded_equals_unsharded(scenario, setup, scenario.is_per_rank));
}

}  // namespace sherd::test
