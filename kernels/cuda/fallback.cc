#include "kernels/cuda/fallback.h"

#include <fmt/format.h>

#include <mutex>
#include <set>

namespace sherd::kernels::cuda {

void report_fallback(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> reported;
  const std::scoped_lock lock(mutex);
  if (reported.insert(message).second) fmt::print(stderr, "warning: {}\n", message);
}

}  // namespace sherd::kernels::cuda
