#include "autograd/call.h"

#include "autograd/gradients.h"

namespace sherd {

Call::Call(const std::shared_ptr<Unit>& called) : alive_(called), version_(called->version()) {
  unit = called.get();
  first_needed = unit;
  involve_other_ranks();
}

void Call::validate() const {
  require(!alive_.expired(), "backward: the sherd::Fsdp that this graph was made with no longer exists");
  require(unit->version() == version_,
          "backward: the weights have changed since this graph's forward; run forward again");
}

bool is_inside_call(const Unit& unit) {
  for (const Scope* scope = Tape::current().scope.get(); scope != nullptr; scope = scope->parent.get()) {
    if (scope->unit == &unit) return true;
  }
  return false;
}

CallGuard::CallGuard(const std::shared_ptr<Unit>& unit) {
  if (!unit || is_inside_call(*unit)) return;
  Tape& tape = Tape::current();
  if (tape.is_recomputing) phase_ = Unit::Phase::recompute;
  auto call = std::make_shared<Call>(unit);
  unit->begin_call(phase_);
  unit_ = unit;
  tape.scope = std::move(call);
}

CallGuard::~CallGuard() {
  if (!unit_) return;
  Tape& tape = Tape::current();
  tape.scope = std::shared_ptr(tape.scope->parent);
  unit_->end_call(phase_);
}

void CallGuard::add_argument(const Variable& argument) {
  if (unit_ && argument.node()) arguments_.emplace_back(argument);
}

void CallGuard::add_result(Variable& result) const {
  Tape& tape = Tape::current();
  if (!unit_ || !tape.is_recording || !result || result.parameter()) return;
  if (!unit_->is_trainable() && arguments_.empty() && !result.needs_gradient()) return;

  std::vector<Edge> inputs{Edge(result), Edge(unit_->dummy())};
  inputs.insert(inputs.end(), arguments_.begin(), arguments_.end());
  const auto pass_on = [](Gradients& gradients) {
    gradients.add(0, gradients.of_output(), gradients.get_row_sum());
  };
  const bool uses_row_sum = result.node() && result.node()->uses_row_sum;
  result = tape.attach("call", {result.tensor()}, std::move(inputs), pass_on).front();
  result.node()->uses_row_sum = uses_row_sum;
}

}  // namespace sherd
