#include "train/stop_signals.h"

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <mutex>

namespace sherd {
namespace {

using Clock = std::chrono::steady_clock;

/// When the first one came, in the clock's ticks.
std::atomic<Clock::rep> requested_at = 0;
static_assert(decltype(requested_at)::is_always_lock_free, "a handler may take no lock");

void note_request(int signal) {
  const Clock::rep now = Clock::now().time_since_epoch().count();
  Clock::rep first = 0;
  if (requested_at.compare_exchange_strong(first, now)) return;
  // Not sooner, because a wrapper such as `timeout` passes on a signal that the process also gets directly.
  if (signal == SIGINT && Clock::duration(now - first) >= std::chrono::seconds(1)) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

// Ctrl-C also ends a `tee` that reads the output, and the next line must not kill the run before it has
// saved.
constexpr std::array kSignals{SIGTERM, SIGINT, SIGUSR1, SIGPIPE};

std::mutex mutex;
int deferrals = 0;
bool is_one_run = false;
std::array<struct sigaction, kSignals.size()> earlier;

void handle_with(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &earlier[i]);
}

}  // namespace

void exit_on_stop_signals() {
  const std::scoped_lock lock(mutex);
  is_one_run = true;
  handle_with([](int /*signal*/) { std::_Exit(kStoppedStatus); });
}

DeferredStopSignals::DeferredStopSignals() {
  const std::scoped_lock lock(mutex);
  if (deferrals++ == 0) handle_with(note_request);
}

DeferredStopSignals::~DeferredStopSignals() {
  const std::scoped_lock lock(mutex);
  if (--deferrals > 0 || is_one_run) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &earlier[i], nullptr);
  requested_at = 0;
}

bool is_stop_requested() { return requested_at.load() != 0; }

}  // namespace sherd
