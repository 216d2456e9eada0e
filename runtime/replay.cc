#include "runtime/replay.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace sherd {
namespace {

/// A graph that is launched fewer times has not saved the time of recording it.
constexpr int64_t kMinUsefulLaunchCount = 16;

}  // namespace

bool Replay::run(const std::string& signature, const std::function<void()>& work, std::string_view label) {
  const bool was_called = start(signature, work, label);
  rank_.stream().synchronize();
  return was_called;
}

bool Replay::start(const std::string& signature, const std::function<void()>& work, std::string_view label) {
  if (rank_.gpu() == nullptr || !rank_.gpu()->can_capture()) {
    work();
    return true;
  }
  const auto state_now = [&] {
    return derive_key(derive_key(rank_.allocator()->fingerprint(), signature),
                      rank_.allocator(Place::host)->fingerprint());
  };
  const uint64_t state = state_now();
  // Ranks replay or record together, since only work that is called compares its collectives' tags.
  const std::vector<double> dissent =
      rank_.communicator().sum_values(label, {graph_ && state == recorded_state_ ? 0.0 : 1.0,
                                              state == std::exchange(last_state_, state) ? 0.0 : 1.0});
  repeat_count_ = dissent[1] > 0 ? 0 : repeat_count_ + 1;
  KeySequence& keys = rank_.keys();
  if (dissent[0] == 0) {
    launch(std::exchange(keys.drawn, keys.drawn + draws_));
    return false;
  }
  // Only a repeated state shows that the work leaves no tensor behind.
  if (repeat_count_ < required_repeat_count_) {
    work();
    return true;
  }
  // Back off, so that work whose shapes keep changing is seldom recorded.
  if (graph_ && launch_count_ < kMinUsefulLaunchCount) required_repeat_count_ *= 4;
  launch_count_ = 0;
  graph_.reset();
  first_draw_ = keys.drawn;
  graph_ = rank_.gpu()->capture(work);
  draws_ = keys.drawn - first_draw_;
  recorded_state_ = state;
  launch(first_draw_);
  return true;
}

void Replay::launch(uint64_t first_key) {
  KeySequence recorded{rank_.keys().root, first_draw_}, fresh{rank_.keys().root, first_key};
  std::unordered_map<uint64_t, uint64_t> successors;
  for (uint64_t draw = 0; draw < draws_; ++draw) successors.emplace(recorded.next(), fresh.next());
  ++launch_count_;
  graph_->launch([&](uint64_t key) {
    const auto found = successors.find(key);
    return found != successors.end() ? found->second : key;
  });
}

}  // namespace sherd
