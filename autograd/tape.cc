#include "autograd/tape.h"

#include "autograd/checkpoint.h"

namespace sherd {

Edge::Edge(const Variable& input) {
  if (!input.needs_gradient()) return;
  node = input.node();
  output = input.output();
  parameter = input.parameter();
  shape = input.shape();
  dtype = parameter ? fp32 : input.dtype();
}

Scope::Scope() : parent(Tape::current().scope), sequence(Tape::current().next_sequence++) {}

void Scope::involve_other_ranks() {
  communicates = true;
  // A recomputation must leave the scopes that backward is scheduling as they are.
  if (Tape::current().is_recomputing) return;
  for (Scope* outer = parent.get(); outer != nullptr && outer->is_checkpoint; outer = outer->parent.get()) {
    outer->communicates = true;
    if (unit != nullptr) outer->first_needed = unit;
  }
}

Node::Node(const char* name, std::vector<Edge> edges, int outputs)
    : op(name), sequence(Tape::current().next_sequence++), inputs(std::move(edges)), output_count(outputs) {}

Node::~Node() {
  // A loop, because recursion down a long chain would overflow the stack.
  std::vector<Edge> orphans = std::move(inputs);
  while (!orphans.empty()) {
    const std::shared_ptr<Node> node = std::move(orphans.back().node);
    orphans.pop_back();
    if (node.use_count() != 1) continue;
    std::ranges::move(node->inputs, std::back_inserter(orphans));
    node->inputs.clear();
  }
}

Tape& Tape::current() {
  thread_local Tape tape;  // a rank is a thread
  return tape;
}

std::vector<Variable> Tape::attach(const char* op, const std::vector<Tensor>& outputs,
                                   std::vector<Edge> inputs, BackwardFunction backward) const {
  const auto node = std::make_shared<Node>(op, std::move(inputs), static_cast<int>(outputs.size()));
  node->scope = scope;
  if (checkpoint != nullptr) {
    checkpoint->intercept(node, outputs, std::move(backward));
  } else {
    node->backward = std::move(backward);
  }
  std::vector<Variable> results;
  results.reserve(outputs.size());
  for (const Tensor& output : outputs) results.emplace_back(output, node, static_cast<int>(results.size()));
  return results;
}

}  // namespace sherd
