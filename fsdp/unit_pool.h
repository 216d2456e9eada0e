#pragma once

#include <cstdint>
#include <vector>

namespace sherd {

class ShardedUnit;

/// Bounds what a root's units hold between their calls, and guesses which is next. Its decisions follow from
/// the sequence of calls alone, never from timing or free memory, so all ranks make the same ones.
class UnitPool {
 public:
  void set_budget(int64_t bytes) { budget_ = bytes; }

  /// Before `unit` gathers: frees the weights of idle units, except the latest that backward still needs.
  void make_room_for(ShardedUnit& unit);
  /// When `unit` keeps its full gradient for a later pass: reduces the oldest ones that exceed the budget.
  void keep_gradient_of(ShardedUnit& unit);

  /// Notes a forward call, and returns the unit whose call followed this one's last time, if any did.
  ShardedUnit* predict_after(ShardedUnit& unit);
  /// After a backward or an update, the next forward follows nothing.
  void end_forward();

 private:
  int64_t budget_ = 0;
  /// Oldest first.
  std::vector<ShardedUnit*> with_weights_;
  std::vector<ShardedUnit*> with_gradients_;
  ShardedUnit* last_called_ = nullptr;
};

}  // namespace sherd
