#pragma once

#include <cstdint>
#include <exception>
#include <memory>

namespace sherd {

/// How far a stream has got. Events share it, so they may outlive their stream.
class Timeline {
 public:
  virtual ~Timeline() = default;

  /// Blocks until the first `position` pieces of work have run, and returns their failure, if any.
  virtual std::exception_ptr reach(uint64_t position) = 0;
};

/// A point in a stream's work. The default one has passed.
struct Event {
  /// Blocks until the work before this point has run, and rethrows if that work failed.
  void wait() const {
    if (!timeline) return;
    if (const std::exception_ptr failure = timeline->reach(position)) std::rethrow_exception(failure);
  }

  std::shared_ptr<Timeline> timeline;
  uint64_t position = 0;
};

}  // namespace sherd
