#include "runtime/cuda/monitor.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace sherd::cuda {

Fault* Monitor::fault_slot(std::string_view message) {
  const int64_t index = std::ranges::find(messages_, message) - messages_.begin();
  Fault* const slot = reinterpret_cast<Fault*>(slots_.get()) + index;
  if (index == std::ssize(messages_)) {
    require(index < kMostMessages, "kernels have more than {} kinds of fault", kMostMessages);
    messages_.push_back(message);
    *slot = {};
  }
  return slot;
}

void Monitor::throw_fault() {
  Fault* slot = reinterpret_cast<Fault*>(slots_.get());
  for (const std::string_view message : messages_) {
    const std::atomic_ref<Fault> reported(*slot++);
    if (const Fault fault = reported.load(); fault.limit_plus_one != 0) {
      reported.store({});
      throw InputError(fmt::format(fmt::runtime(message), fault.index, fault.limit_plus_one - 1));
    }
  }
}

void Monitor::wait_for(cudaEvent_t event) const {
  if (!watchdog) {
    check(cudaEventSynchronize(event));
    return;
  }
  poll([&](double seconds) {
    const cudaError_t status = cudaEventQuery(event);
    if (status != cudaErrorNotReady) {
      check(status);
      return true;
    }
    watchdog(seconds);
    return false;
  });
}

void poll(const std::function<bool(double)>& is_done) {
  const auto start = std::chrono::steady_clock::now();
  for (std::chrono::duration<double> waited{}; !is_done(waited.count());) {
    waited = std::chrono::steady_clock::now() - start;
    // A pause of a thousandth of the wait so far adds little to it, and a long wait then leaves the core
    // free.
    if (waited > std::chrono::milliseconds(100)) {
      std::this_thread::sleep_for(waited / 1000);
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace sherd::cuda
