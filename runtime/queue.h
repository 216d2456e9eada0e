#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/event.h"

namespace sherd {

/// Where work takes effect later, in the order in which it came.
class Queue {
 public:
  virtual ~Queue() = default;

  /// `work` takes effect after the events. A thread's queue calls it then. A GPU's calls it at once, and it
  /// launches onto that queue.
  virtual void push(std::vector<Event> after, std::function<void()> work) = 0;
  /// The point after all the work pushed so far.
  virtual Event record() = 0;
  /// Waits until each `work` has returned or was given up.
  virtual void drain() = 0;
};

/// Makes a CPU stream behave like a GPU's: work runs later, on another thread, after a random pause.
struct Delays {
  uint64_t seed = 0;
  uint64_t longest_microseconds = 50;
};

/// Its work uses so many OpenMP threads.
std::shared_ptr<Queue> make_delayed_queue(int threads, Delays delays);

}  // namespace sherd
