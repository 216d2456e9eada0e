#include "train/run_ahead.h"

#include <future>
#include <vector>

namespace sherd {

void share_among_threads(Range all, int threads, const std::function<void(Range)>& work) {
  std::vector<std::future<void>> others;
  for (int thread = 1; thread < threads; ++thread) {
    others.push_back(std::async(std::launch::async, std::cref(work), all.part(thread, threads)));
  }
  work(all.part(0, threads));
  for (std::future<void>& other : others) other.get();
}

void run_ahead(int64_t count, const std::function<std::function<void()>(int64_t)>& prepare,
               const std::function<bool()>& goes_on) {
  if (count <= 0) return;
  std::function<void()> work = prepare(0);
  for (int64_t index = 1; index < count; ++index) {
    std::future<std::function<void()>> next = std::async(std::launch::async, std::cref(prepare), index);
    work();
    if (goes_on && !goes_on()) return;
    work = next.get();
  }
  work();
}

}  // namespace sherd
