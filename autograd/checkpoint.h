#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "autograd/tape.h"
#include "runtime/rank.h"

namespace sherd {

struct RecomputeOptions {
  /// On a GPU, keep the arguments that are variables, or vectors of them, in host memory, and keep nothing
  /// merely to save time.
  bool offload = false;
};

/// A stretch of the graph that keeps its nodes and calls, but none of the tensors that they saved.
///
/// When backward gets there, the function runs again from the same arguments and random keys, and each op
/// hands what it saves to the node that it made the first time. The graph itself never changes. So there is
/// no nested backward, the count of forward passes is exact from the start, and it makes no difference how
/// values got in or out of the function.
class Checkpoint final : public Scope, public std::enable_shared_from_this<Checkpoint> {
 public:
  /// Makes the rest of a block a checkpoint, which `replay` can run again.
  class Guard {
   public:
    Guard(std::function<void()> replay, bool is_offloaded);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();

   private:
    std::shared_ptr<Checkpoint> checkpoint_;
    Override<std::shared_ptr<Scope>> scope_;
    Override<Checkpoint*> innermost_;
  };

  /// Takes the backward function of a node that was made inside.
  void intercept(const std::shared_ptr<Node>& node, const std::vector<Tensor>& outputs,
                 BackwardFunction backward);

  void open(bool keep_graph) override;

 private:
  /// One thing that the function did: an op, or a checkpoint of its own.
  struct Step {
    std::string_view op;
    std::vector<Shape> shapes;
    std::weak_ptr<Node> node;
    std::weak_ptr<Checkpoint> inner;
  };

  static std::shared_ptr<Checkpoint> start(std::function<void()> replay, bool is_offloaded);
  /// Notes a step of the first run, and returns nothing; or checks one of the second, and returns its twin.
  const Step* match(Step step);

  std::function<void()> replay_;
  KeySequence keys_;
  Memos memos_;
  std::vector<Step> steps_;
  bool is_outermost_ = false;
  bool is_replaying_ = false;
  size_t replayed_ = 0;
};

/// An argument of a checkpoint, with its elements in that place.
Variable moved_to(Place place, const Variable& argument);
std::vector<Variable> moved_to(Place place, std::vector<Variable> arguments);
template <class Other>
Other moved_to(Place /*place*/, Other argument) {
  return argument;
}

/// Returns `function(args...)`, and saves memory by running it again in backward. The function and the
/// arguments are copied; whatever they refer to must stay alive and unchanged until then.
template <class Function, class... Args>
auto checkpointed(RecomputeOptions options, const Function& function, const Args&... args) {
  if (!Tape::current().is_recording) return function(args...);
  const bool offloads = options.offload && Rank::current().gpu() != nullptr;
  [[maybe_unused]] const Place place = offloads ? Place::host : Place::device;
  const Checkpoint::Guard guard(
      [function, ... kept = moved_to(place, args)] {
        static_cast<void>(function(moved_to(Place::device, kept)...));
      },
      offloads);
  return function(args...);
}

template <class Function, class... Args>
  requires std::invocable<const Function&, const Args&...>
auto checkpointed(const Function& function, const Args&... args) {
  return checkpointed(RecomputeOptions(), function, args...);
}

/// True during a checkpoint's second run, when code with side effects must leave them out.
inline bool is_recomputing() { return Tape::current().is_recomputing; }

/// Returns `compute()`, which is not run again when a checkpoint is: the recomputation gets the same tensor.
/// For small results that have side effects or need the other ranks, such as batch statistics. `compute` must
/// draw no random keys.
Tensor computed_once(const std::function<Tensor()>& compute);
/// The same for a result that is small for the time that it takes. A checkpoint keeps only the first few, and
/// only of ops on `inputs` that it records, which its second run is sure to repeat.
Tensor kept_for_speed(const std::vector<Variable>& inputs, const std::function<Tensor()>& compute);
/// Like `kept_for_speed`, but a checkpoint keeps only the latest such result. For one that may be the
/// checkpoint's own result, which the next op saves anyway.
Tensor keep_latest_result(const std::vector<Variable>& inputs, const std::function<Tensor()>& compute);

}  // namespace sherd
