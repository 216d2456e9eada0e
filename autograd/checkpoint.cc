#include "autograd/checkpoint.h"

#include "autograd/record.h"
#include "kernels/algebra.h"

namespace sherd {
namespace {

/// Enough for one transformer block. A checkpoint around many must not grow with them.
constexpr int kMaxKeptForSpeed = 2;

std::string describe(std::string_view op, const std::vector<Shape>& shapes) {
  std::string text(op);
  for (const Shape& shape : shapes) text += " " + format_as(shape);
  return text;
}

[[noreturn]] void fail_mismatch(size_t step, std::string_view first, std::string_view second) {
  fail(
      "a checkpoint's recomputation differs from its forward: step {} was {}, and now is {}. A checkpointed "
      "function must not depend on anything that changes before backward",
      step + 1, first, second);
}

}  // namespace

Checkpoint::Guard::Guard(std::function<void()> replay, bool is_offloaded)
    : checkpoint_(start(std::move(replay), is_offloaded)),
      scope_(Tape::current().scope, checkpoint_),
      innermost_(Tape::current().checkpoint, checkpoint_.get()) {}

Checkpoint::Guard::~Guard() {
  if (checkpoint_->is_outermost_) Tape::current().memos = {};
}

std::shared_ptr<Checkpoint> Checkpoint::start(std::function<void()> replay, bool is_offloaded) {
  auto checkpoint = std::make_shared<Checkpoint>();
  Tape& tape = Tape::current();
  Checkpoint* const outer = tape.checkpoint;
  if (outer == nullptr)
    tape.memos = {
        .results = std::make_shared<std::vector<Tensor>>(), .spare = kMaxKeptForSpeed, .keeps_latest = true};
  if (is_offloaded) {
    tape.memos.spare = 0;
    tape.memos.keeps_latest = false;
  }
  checkpoint->is_checkpoint = true;
  checkpoint->is_outermost_ = outer == nullptr;
  checkpoint->keys_ = Rank::current().keys();
  checkpoint->memos_ = tape.memos;
  if (outer == nullptr) {
    checkpoint->replay_ = std::move(replay);
  } else if (const Step* const twin = outer->match({.op = "checkpoint", .inner = checkpoint})) {
    // The arguments in `replay` are saved tensors like any other, so they too wait for the outer one's
    // replay.
    if (const auto original = twin->inner.lock()) original->replay_ = std::move(replay);
  }
  return checkpoint;
}

void Checkpoint::intercept(const std::shared_ptr<Node>& node, const std::vector<Tensor>& outputs,
                           BackwardFunction backward) {
  Step step{.op = node->op, .node = node};
  for (const Tensor& output : outputs) step.shapes.push_back(output.shape());
  if (const Step* const twin = match(std::move(step))) {
    if (const auto original = twin->node.lock()) original->backward = std::move(backward);
  }
}

const Checkpoint::Step* Checkpoint::match(Step step) {
  if (!is_replaying_) {
    steps_.push_back(std::move(step));
    return nullptr;
  }
  if (replayed_ == steps_.size()) fail_mismatch(replayed_, "the end", describe(step.op, step.shapes));
  const Step& twin = steps_[replayed_];
  if (twin.op != step.op || twin.shapes != step.shapes) {
    fail_mismatch(replayed_, describe(twin.op, twin.shapes), describe(step.op, step.shapes));
  }
  ++replayed_;
  return &twin;
}

void Checkpoint::open(bool keep_graph) {
  // An earlier backward has used the arguments up, and left the nodes that it did not run ready.
  if (!replay_) return;

  Tape& tape = Tape::current();
  const Override scope(tape.scope, shared_from_this());
  const Override innermost(tape.checkpoint, this);
  const Override recording(tape.is_recording, true);
  const Override recomputing(tape.is_recomputing, true);
  const Override keys(Rank::current().keys(), keys_);
  const Override memos(tape.memos, memos_);
  is_replaying_ = true;
  replayed_ = 0;
  replay_();
  if (replayed_ < steps_.size()) {
    fail_mismatch(replayed_, describe(steps_[replayed_].op, steps_[replayed_].shapes), "the end");
  }
  if (keep_graph) return;
  replay_ = nullptr;
  memos_ = {};
}

Tensor computed_once(const std::function<Tensor()>& compute) {
  Tape& tape = Tape::current();
  if (tape.checkpoint == nullptr) return compute();
  std::vector<Tensor>& results = *tape.memos.results;
  if (!tape.is_recomputing) {
    const Override before(tape.memos, tape.memos);
    const size_t count = results.size();
    const Tensor result = compute();
    results.resize(count);  // what `compute` itself kept will not be asked for again
    results.push_back(result);
  }
  require(tape.memos.next < results.size(),
          "a checkpoint's recomputation differs from its forward: it does more");
  return results[tape.memos.next++];
}

Tensor kept_for_speed(const std::vector<Variable>& inputs, const std::function<Tensor()>& compute) {
  int& spare = Tape::current().memos.spare;
  if (spare == 0 || !will_record(inputs)) return compute();
  --spare;
  return computed_once(compute);
}

Tensor keep_latest_result(const std::vector<Variable>& inputs, const std::function<Tensor()>& compute) {
  Memos& memos = Tape::current().memos;
  if (!memos.keeps_latest || !will_record(inputs)) return compute();
  Tensor result = computed_once(compute);
  if (is_recomputing()) return result ? result : compute();
  if (const auto previous = std::exchange(memos.latest_index, memos.next - 1))
    (*memos.results)[*previous] = {};
  return result;
}

Variable moved_to(Place place, const Variable& argument) {
  if (!argument || argument.parameter() || argument.tensor().place() == place) return argument;
  return {kernels::copy(argument.tensor(), argument.dtype(), place), argument.node(), argument.output()};
}

std::vector<Variable> moved_to(Place place, std::vector<Variable> arguments) {
  for (Variable& argument : arguments) argument = moved_to(place, argument);
  return arguments;
}

}  // namespace sherd
