#include "fsdp/unit_pool.h"

#include <ranges>

#include "fsdp/sharded_unit.h"

namespace sherd {

void UnitPool::make_room_for(ShardedUnit& unit) {
  int64_t waiting = 0;
  for (ShardedUnit* other : with_weights_ | std::views::reverse) {
    if (!other->is_gathered() || other->is_in_call()) continue;
    if (other->awaits_backward() && waiting + other->weight_bytes() <= budget_) {
      waiting += other->weight_bytes();
    } else {
      other->drop_weights();
    }
  }
  std::erase_if(with_weights_, [](const ShardedUnit* other) { return !other->is_gathered(); });
  with_weights_.push_back(&unit);
}

void UnitPool::keep_gradient_of(ShardedUnit& unit) {
  std::erase_if(with_gradients_,
                [&](const ShardedUnit* other) { return other == &unit || !other->owes_reduction(); });
  with_gradients_.push_back(&unit);
  int64_t waiting = 0;
  for (ShardedUnit* other : with_gradients_ | std::views::reverse) {
    if (other->is_in_call()) continue;
    waiting += other->gradient_bytes();
    if (waiting > budget_) other->reduce();
  }
}

ShardedUnit* UnitPool::predict_after(ShardedUnit& unit) {
  if (last_called_ != nullptr && last_called_ != &unit) last_called_->successor = &unit;
  last_called_ = &unit;
  return unit.successor;
}

void UnitPool::end_forward() {
  if (last_called_ != nullptr) last_called_->successor = nullptr;
  last_called_ = nullptr;
}

}  // namespace sherd
