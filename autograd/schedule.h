#pragma once

#include <functional>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "autograd/tape.h"

namespace sherd {

/// The order of one backward, which is unit-major: independent passes through a model go through each unit
/// together, so it is gathered once and reduced once, and few full gradients are alive at a time.
///
/// All work that needs no communication runs first. Only when none is left does the schedule close the calls
/// that are finished, and choose the next one to open. That choice so depends only on the calls and on how
/// they feed each other, and is the same on every rank, however their graphs differ inside the calls.
class Schedule {
 public:
  /// Finds all that the roots reach, and checks that it can run.
  Schedule(const std::vector<Node*>& roots, bool keep_graph);

  /// The parameters reached that have a backward hook, from the latest use to the earliest.
  std::vector<Parameter> hooked_parameters() const;

  /// Visits each node once, after all its users, and inside its open scopes.
  void run(const std::function<void(Node&)>& visit);

 private:
  struct LatestFirst {
    bool operator()(const auto* a, const auto* b) const { return a->sequence > b->sequence; }
  };
  template <class T>
  using Queue = std::set<T*, LatestFirst>;

  struct Progress {
    /// Nodes and scopes directly inside.
    int unfinished = 0;
    bool is_open = false;
    std::vector<Node*> held_back;
  };

  void add_member(Scope* scope);
  void finish_member(Scope* scope);
  void run_local_work(const std::function<void(Node&)>& visit);
  /// Opens the scopes around a node, and returns the first that cannot be opened without the other ranks.
  Scope* open_local_scopes(Scope* innermost);
  Scope* choose_next() const;
  void open(Scope* scope);
  void prefetch_after(Scope* call);

  bool keep_graph_;
  std::unordered_map<Node*, int> users_left_;
  std::unordered_map<Scope*, Progress> progress_;
  Queue<Node> ready_;
  Queue<Scope> ready_to_open_;
  Queue<Scope> ready_to_close_;
  Queue<Scope> calls_;
  /// For each unit that is worth prefetching: its unopened calls, and the latest of them.
  std::unordered_map<const Unit*, Queue<Scope>> unopened_calls_;
  Queue<Scope> next_calls_;
  std::unordered_set<const Unit*> units_begun_;
};

bool is_inside_checkpoint(const Scope* scope);

}  // namespace sherd
