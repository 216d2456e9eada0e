#pragma once

#include <memory>
#include <vector>

#include "autograd/tape.h"

namespace sherd {

/// One forward pass through a unit. Backward counts the calls that its loss reaches, so each unit knows when
/// its gradient is complete, however often it ran and whichever results were thrown away.
class Call final : public Scope {
 public:
  explicit Call(const std::shared_ptr<Unit>& called);

  void validate() const override;
  void open(bool /*keep_graph*/) override { unit->begin_call(Unit::Phase::backward); }
  void close() override { unit->end_call(Unit::Phase::backward); }

 private:
  std::weak_ptr<Unit> alive_;
  uint64_t version_;
};

/// Whether the tape's current scope is, or is inside, a call of `unit`.
bool is_inside_call(const Unit& unit);

/// Makes the rest of a block a call of `unit`, unless there is no unit or this already is inside such a call.
class CallGuard {
 public:
  explicit CallGuard(const std::shared_ptr<Unit>& unit);
  CallGuard(const CallGuard&) = delete;
  CallGuard& operator=(const CallGuard&) = delete;
  ~CallGuard();

  void add_argument(const Variable& argument);
  /// Makes a result depend on the dummy parameter and on all arguments. Whatever a rank did inside the call,
  /// a loss that uses the result then reaches this call and the ones before it, as on every other rank.
  void add_result(Variable& result) const;

 private:
  std::shared_ptr<Unit> unit_;
  Unit::Phase phase_ = Unit::Phase::forward;
  std::vector<Edge> arguments_;
};

}  // namespace sherd
