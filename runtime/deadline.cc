#include "runtime/deadline.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "runtime/printable.h"

namespace sherd {

std::chrono::duration<double> bounded_wait(double seconds) {
  return std::min<std::chrono::duration<double>>(std::chrono::duration<double>(seconds),
                                                 std::chrono::years(100));
}

Deadline::Deadline(double seconds, std::string error)
    : watcher_([seconds, message = std::move(error)](const std::stop_token& has_ended) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any().wait_for(lock, has_ended, bounded_wait(seconds), [] { return false; });
        if (has_ended.stop_requested()) return;
        print_error(message);
        std::_Exit(1);
      }) {}

}  // namespace sherd
