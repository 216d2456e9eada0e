#pragma once

#include <utility>
#include <vector>

#include "autograd/module.h"

namespace sherd {

/// While it lives, a model is out of training and nothing is recorded. Each module then gets its own mode
/// back.
class EvaluationMode {
 public:
  explicit EvaluationMode(Module& model) {
    model.for_each_module([&](const std::string& /*path*/, Module& module) {
      modes_.emplace_back(&module, module.is_training());
    });
    model.set_training(false);
  }
  EvaluationMode(const EvaluationMode&) = delete;
  EvaluationMode& operator=(const EvaluationMode&) = delete;
  ~EvaluationMode() {
    for (const auto& [module, was_training] : modes_) {
      if (module->is_training() != was_training) module->set_training(was_training);
    }
  }

 private:
  NoGrad no_grad_;
  /// Parents come first, since setting one sets all below it.
  std::vector<std::pair<Module*, bool>> modes_;
};

}  // namespace sherd
