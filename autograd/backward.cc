#include "autograd/backward.h"

#include <exception>

#include "autograd/gradients.h"
#include "autograd/schedule.h"
#include "kernels/algebra.h"

namespace sherd {
namespace {

/// Carries gradients from node to node.
class GradientFlow {
 public:
  using Gradient = Gradients::Gradient;

  explicit GradientFlow(bool keep_graph) : keep_graph_(keep_graph) {}

  void add(const Edge& edge, const Gradient& gradient) {
    if (edge.node->is_leaf) {
      const float unscale = 1 / RunningBackward::current().loss_scale();
      add_to(edge.node->leaf_gradient, kernels::multiply(kernels::dense(gradient.tensor, fp32), unscale),
             fp32);
    } else {
      std::vector<Gradient>& sums = waiting_[edge.node.get()];
      sums.resize(edge.node->output_count);
      Gradient& sum = sums[edge.output];
      sum.row_sum = sum.tensor ? Tensor() : gradient.row_sum;
      add_to(sum.tensor, gradient.tensor, edge.dtype);
    }
  }

  void run(Node& node) {
    // A node may get nothing: it can be on the way to a call that only other ranks have a gradient for.
    auto arrived = waiting_.extract(&node);
    const bool has_gradient = !arrived.empty();
    if (!(node.is_collective ? Rank::current().communicator().any(node.op, has_gradient) : has_gradient))
      return;
    std::vector<Gradient> of_outputs =
        has_gradient ? std::move(arrived.mapped()) : std::vector<Gradient>(node.output_count);
    require(node.backward != nullptr,
            "backward: an earlier backward freed what {} saved; give that one {{.keep_graph = true}}",
            node.op);
    for (const auto& [edge, gradient] : differentiate(node, std::move(of_outputs))) add(*edge, gradient);
  }

 private:
  static void add_to(Tensor& sum, const Tensor& term, DType dtype) {
    // Never in place: ops pass gradients on without copying, so others may hold the same tensor.
    sum = kernels::dense(sum ? kernels::add(sum, term) : term, dtype);
  }

  std::vector<Gradients::Contribution> differentiate(Node& node, std::vector<Gradient> of_outputs) {
    const Override scope(Tape::current().scope, node.scope);
    Gradients gradients(node, std::move(of_outputs), waiting_);
    node.backward(gradients);
    if (!keep_graph_ || is_inside_checkpoint(node.scope.get())) node.backward = nullptr;
    return gradients.take_contributions();
  }

  bool keep_graph_;
  Gradients::Accumulated waiting_;
};

void propagate(const Loss& loss, bool keep_graph) {
  std::vector<Node*> roots;
  for (const Loss::Term& term : loss.terms()) {
    if (term.sum.node()) roots.push_back(term.sum.node().get());
  }
  require(!roots.empty(), "backward: the loss depends on nothing that needs a gradient");

  Schedule schedule(roots, keep_graph);
  for (const Parameter& parameter : schedule.hooked_parameters()) parameter.backward_hook()();

  GradientFlow flow(keep_graph);
  const float loss_scale = RunningBackward::current().loss_scale();
  for (const Loss::Term& term : loss.terms()) {
    if (term.sum.node()) flow.add(Edge(term.sum), {kernels::full(term.sum.shape(), term.scale * loss_scale)});
  }
  schedule.run([&](Node& node) { flow.run(node); });
}

}  // namespace

LossValue backward(const Loss& loss, const BackwardOptions& options) {
  Tape& tape = Tape::current();
  require(tape.running_backward == nullptr && tape.scope == nullptr,
          "backward cannot run inside another backward, a checkpoint, or the forward of a sharded module");
  RunningBackward running;
  const Override current(tape.running_backward, &running);
  const NoGrad no_grad;

  std::exception_ptr failure;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  LossValue value;
  attempt([&] {
    const Loss balanced = loss.on_common_weight();
    propagate(balanced, options.keep_graph);
    value = balanced.total();
  });
  while (!running.callbacks_.empty()) {  // a callback may queue another
    for (const RunningBackward::FinalCallback& callback : std::exchange(running.callbacks_, {})) {
      attempt([&] { callback(failure ? nullptr : &value); });
    }
  }
  if (failure) std::rethrow_exception(failure);
  return value;
}

RunningBackward& RunningBackward::current() {
  RunningBackward* const running = Tape::current().running_backward;
  require(running != nullptr, "no backward is running");
  return *running;
}

}  // namespace sherd
