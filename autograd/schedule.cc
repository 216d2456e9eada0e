#include "autograd/schedule.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace sherd {
namespace {

template <class Set>
auto pop(Set& queue) {
  return queue.extract(queue.begin()).value();
}

}  // namespace

Schedule::Schedule(const std::vector<Node*>& roots, bool keep_graph) : keep_graph_(keep_graph) {
  std::vector<Node*> unexplored;
  const auto reach = [&](Node* node) -> int& {
    const auto [entry, is_new] = users_left_.try_emplace(node);
    if (is_new) unexplored.push_back(node);
    return entry->second;
  };
  std::ranges::for_each(roots, reach);
  while (!unexplored.empty()) {
    const Node* const node = unexplored.back();
    unexplored.pop_back();
    add_member(node->scope.get());
    for (const Edge& input : node->inputs) {
      if (input.node) ++reach(input.node.get());
    }
  }
  for (Node* root : roots) {
    if (users_left_[root] == 0) ready_.insert(root);
  }
}

void Schedule::add_member(Scope* scope) {
  if (scope == nullptr || progress_[scope].unfinished++ > 0) return;
  scope->validate();
  if (scope->unit != nullptr) calls_.insert(scope);
  add_member(scope->parent.get());
}

std::vector<Parameter> Schedule::hooked_parameters() const {
  std::multimap<uint64_t, const Parameter*, std::greater<>> uses;
  for (const auto& [node, users] : users_left_) {
    for (const Edge& input : node->inputs) {
      if (input.parameter && input.parameter.backward_hook()) uses.emplace(node->sequence, &input.parameter);
    }
  }
  // A loss may also enter a call past its results: through a plain struct, or a variable that a module kept.
  for (const Scope* call : calls_) uses.emplace(call->sequence, &call->unit->dummy());
  std::vector<Parameter> hooked;
  for (const auto& [sequence, parameter] : uses) {
    if (std::ranges::find(hooked, *parameter) == hooked.end()) hooked.push_back(*parameter);
  }
  return hooked;
}

void Schedule::run(const std::function<void(Node&)>& visit) {
  for (Scope* call : calls_) {
    call->unit->expect_pass();
    if (call->unit->is_resident()) continue;
    Queue<Scope>& unopened = unopened_calls_[call->unit];
    if (unopened.empty()) next_calls_.insert(call);
    unopened.insert(call);
  }
  while (true) {
    run_local_work(visit);
    while (!ready_to_close_.empty()) {
      Scope* const scope = pop(ready_to_close_);
      scope->close();
      finish_member(scope->parent.get());
    }
    if (ready_to_open_.empty()) return;
    open(choose_next());
  }
}

void Schedule::run_local_work(const std::function<void(Node&)>& visit) {
  while (!ready_.empty()) {
    Node* const node = pop(ready_);
    if (Scope* const closed = open_local_scopes(node->scope.get())) {
      progress_[closed].held_back.push_back(node);
      ready_to_open_.insert(closed);
      continue;
    }
    visit(*node);
    for (const Edge& input : node->inputs) {
      if (input.node && --users_left_[input.node.get()] == 0) ready_.insert(input.node.get());
    }
    finish_member(node->scope.get());
  }
}

void Schedule::finish_member(Scope* scope) {
  if (scope != nullptr && --progress_[scope].unfinished == 0) ready_to_close_.insert(scope);
}

Scope* Schedule::open_local_scopes(Scope* innermost) {
  if (innermost == nullptr || progress_[innermost].is_open) return nullptr;
  if (Scope* const closed = open_local_scopes(innermost->parent.get())) return closed;
  if (innermost->communicates) return innermost;
  open(innermost);
  return nullptr;
}

Scope* Schedule::choose_next() const {
  // First finish a checkpoint, whose recomputed activations take memory. Then take what needs no further
  // unit, since the weights and gradients of those that have begun take memory too. Otherwise take the
  // latest.
  return *std::ranges::max_element(ready_to_open_, {}, [&](const Scope* scope) {
    const bool needs_no_further_unit =
        scope->first_needed == nullptr || units_begun_.contains(scope->first_needed);
    return std::tuple(is_inside_checkpoint(scope->parent.get()), needs_no_further_unit, scope->sequence);
  });
}

void Schedule::open(Scope* scope) {
  scope->open(keep_graph_);
  Progress& progress = progress_[scope];
  progress.is_open = true;
  ready_.insert(progress.held_back.begin(), progress.held_back.end());
  ready_to_open_.erase(scope);
  if (scope->unit == nullptr) return;

  units_begun_.insert(scope->unit);
  prefetch_after(scope);
}

void Schedule::prefetch_after(Scope* call) {
  Queue<Scope>& unopened = unopened_calls_[call->unit];
  unopened.erase(call);
  next_calls_.erase(call);
  if (!unopened.empty()) next_calls_.insert(*unopened.begin());
  const auto next =
      std::ranges::find_if(next_calls_, [&](const Scope* other) { return other->unit != call->unit; });
  if (next != next_calls_.end()) (*next)->unit->prefetch();
}

bool is_inside_checkpoint(const Scope* scope) {
  return scope != nullptr && (scope->is_checkpoint || is_inside_checkpoint(scope->parent.get()));
}

}  // namespace sherd
