#include "autograd/record.h"

#include <algorithm>

#include "autograd/call.h"

namespace sherd {

bool will_record(const std::vector<Variable>& inputs) {
  return Tape::current().is_recording && std::ranges::any_of(inputs, &Variable::needs_gradient);
}

std::vector<Variable> record_many(const char* op, const std::vector<Tensor>& outputs,
                                  const std::vector<Variable>& inputs, BackwardFunction backward) {
  if (!will_record(inputs)) return {outputs.begin(), outputs.end()};
  std::vector<Edge> edges(inputs.begin(), inputs.end());

  // An op that uses a weight outside any call of its unit is a call of its own.
  Tape& tape = Tape::current();
  const Override restore_scope(tape.scope, tape.scope);
  for (const Variable& input : inputs) {
    if (!input.parameter()) continue;
    if (const std::shared_ptr<Unit> unit = input.parameter().unit(); !is_inside_call(*unit))
      tape.scope = std::make_shared<Call>(unit);
  }
  return tape.attach(op, outputs, std::move(edges), std::move(backward));
}

Collective::Collective() : scope_(Tape::current().scope, std::make_shared<Scope>()) {
  Tape::current().scope->involve_other_ranks();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it must be called inside the scope
Variable Collective::record(const char* op, const Tensor& output, const std::vector<Variable>& inputs,
                            std::function<void(Gradients&, const Tensor&)> backward) const {
  Variable result = sherd::record(
      op, output, inputs,
      [shape = output.shape(), dtype = output.dtype(), function = std::move(backward)](Gradients& g) {
        function(g, g.of_output() ? g.of_output() : kernels::zeros(shape, dtype));
      });
  if (result.node()) result.node()->is_collective = true;
  return result;
}

}  // namespace sherd
