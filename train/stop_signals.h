#pragma once

// SIGTERM, SIGINT, SIGUSR1 and SIGPIPE ask a run to save and stop.
namespace sherd {

/// EX_TEMPFAIL, which tells a scheduler to try again.
inline constexpr int kStoppedStatus = 75;

/// For a program that is one run. While there is nothing to save, they end the process at once with that
/// status, and once deferred they stay so.
void exit_on_stop_signals();

/// While any lives, they are only noted. SIGINT, when it comes again after a second or more, ends the
/// process.
class DeferredStopSignals {
 public:
  DeferredStopSignals();
  DeferredStopSignals(const DeferredStopSignals&) = delete;
  DeferredStopSignals& operator=(const DeferredStopSignals&) = delete;
  ~DeferredStopSignals();
};

bool is_stop_requested();

}  // namespace sherd
