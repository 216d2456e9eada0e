#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "autograd/unit.h"
#include "autograd/variable.h"

namespace sherd {

class Checkpoint;
class Gradients;
class RunningBackward;

using BackwardFunction = std::function<void(Gradients&)>;

/// Where the gradient of an op's input goes: to another node, to a parameter, or nowhere.
struct Edge {
  explicit Edge(const Variable& input);
  explicit Edge(Parameter target) : parameter(std::move(target)) {}

  std::shared_ptr<Node> node;
  int output = 0;
  Parameter parameter;
  Shape shape;
  DType dtype = fp32;
};

/// A stretch of the tape that backward must open before it runs any node inside: a `Call`, a `Checkpoint` or
/// a `Collective`. Scopes nest.
struct Scope {
  /// Inside the tape's current scope.
  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  virtual ~Scope() = default;

  /// Before backward changes anything. Throws if this scope can no longer be opened.
  virtual void validate() const {}
  virtual void open(bool /*keep_graph*/) {}
  /// After the last node inside has run.
  virtual void close() {}

  /// Notes that this scope involves the other ranks, and so does replaying the checkpoints around it.
  void involve_other_ranks();

  const std::shared_ptr<Scope> parent;
  const uint64_t sequence;
  bool is_checkpoint = false;
  /// If not, opening and closing it is this rank's own affair.
  bool communicates = false;
  /// The unit that this scope is a call of, if it is one.
  Unit* unit = nullptr;
  /// The unit that backward needs first here: that one, or the last that a checkpoint called.
  const Unit* first_needed = nullptr;
};

/// One run of an op. Nodes own their inputs' nodes, so a graph lives as long as its results do.
struct Node {
  Node(const char* name, std::vector<Edge> edges, int outputs);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  const char* const op;
  const uint64_t sequence;
  std::vector<Edge> inputs;
  const int output_count;
  std::shared_ptr<Scope> scope;
  /// Holds what the op saved. Empty inside a checkpoint until it recomputes, and once backward has used it.
  BackwardFunction backward;

  /// Its backward communicates, and so runs on all ranks if any has a gradient for it.
  bool is_collective = false;
  /// Its backward can use `Gradients::get_row_sum`.
  bool uses_row_sum = false;
  bool is_leaf = false;
  Tensor leaf_gradient;
};

/// What `computed_once` gave inside an outermost checkpoint, and how far a run has got through it.
struct Memos {
  std::shared_ptr<std::vector<Tensor>> results;
  size_t next = 0;
  /// How many more results `kept_for_speed` may add.
  int spare = 0;
  /// Whether `keep_latest_result` keeps a result, and the index of the one that it has.
  bool keeps_latest = false;
  std::optional<size_t> latest_index;
};

/// What a rank is recording.
struct Tape {
  static Tape& current();

  /// Adds a node in the current scope, and returns its outputs.
  std::vector<Variable> attach(const char* op, const std::vector<Tensor>& outputs, std::vector<Edge> inputs,
                               BackwardFunction backward) const;

  uint64_t next_sequence = 0;
  bool is_recording = true;
  bool is_recomputing = false;
  std::shared_ptr<Scope> scope;
  /// The innermost checkpoint whose function is running.
  Checkpoint* checkpoint = nullptr;
  Memos memos;
  RunningBackward* running_backward = nullptr;
};

/// Sets a variable until the end of the block.
template <class T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(before_); }

 private:
  T& variable_;
  T before_;
};

/// While one lives, ops record nothing, and their results are constants.
class NoGrad : Override<bool> {
 public:
  NoGrad() : Override(Tape::current().is_recording, false) {}
};

}  // namespace sherd
