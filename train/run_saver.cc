#include "train/run_saver.h"

#include "train/stop_signals.h"

namespace sherd {

RunSaver::RunSaver(Optimizer& optimizer, const Path& folder, Options options)
    : options_(std::move(options)), checkpoints_(optimizer, folder, {.keep = options_.keep}) {}

RunSaver::Votes RunSaver::gather_votes(int64_t step, bool requests_stop) const {
  // Signals and clocks differ between ranks, so they vote.
  const bool is_due =
      options_.every ? step % *options_.every == 0 : Clock::now() - saved_at_ >= options_.interval;
  const std::vector<double> votes = Rank::current().communicator().sum_values(
      "whether to save", {requests_stop || is_stop_requested() ? 1.0 : 0.0, is_due ? 1.0 : 0.0});
  return {votes[0] > 0, votes[1] > 0};
}

bool RunSaver::can_defer_report(int64_t step) {
  // Deferring delays the answer to a signal by a step, and gains nothing if steps are long.
  const Votes votes = gather_votes(step, step_duration_ > std::chrono::seconds(1));
  if (votes.stops || votes.is_due || is_due_ || step == options_.last_step) return false;
  deferred_step_ = step;
  return true;
}

bool RunSaver::after_step(int64_t step, const StepResult& result, bool wants_to_stop) {
  const Clock::time_point now = Clock::now();
  step_duration_ = now - std::exchange(step_ended_at_, now);
  const Votes votes = step == deferred_step_ ? Votes() : gather_votes(step, wants_to_stop);
  const bool stops = votes.stops, ends = stops || step == options_.last_step;
  is_due_ |= votes.is_due;

  // Only a finite step shows that the weights before it were good. So a checkpoint is made visible no sooner
  // than the next step, and replaces older ones only if that went well.
  const bool is_sound = result.fault.empty();
  checkpoints_.keep_all(!is_sound);
  const bool saves = ends || (is_due_ && is_sound);
  if (saves) {
    options_.before_save();
    checkpoints_.start_save(step, options_.notes);
    saved_at_ = Clock::now();
    is_due_ = false;
  }
  if (ends) {
    checkpoints_.finish();
  } else if (!saves) {
    checkpoints_.poll();
  }
  return !stops;
}

}  // namespace sherd
