#include "train/run.h"

#include <unistd.h>

#include "runtime/gather_text.h"
#include "runtime/printable.h"
#include "train/run_saver.h"
#include "train/trace_file.h"

namespace sherd {
namespace {

void require_new_trace(const Path& file) {
  require<InputError>(!is_taken(file) && access((file.parent_path() / ".").c_str(), W_OK) == 0,
                      "--trace {}: must be a new file in a folder that exists and can be written",
                      file.string());
}

/// So that the command which began a run also resumes it: trace.json, then trace.2.json, and so on.
Path first_free_name(const Path& file) {
  Path name = file;
  for (int start = 2; is_taken(name); ++start)
    name = Path(file).replace_extension(std::to_string(start) + file.extension().string());
  return name;
}

}  // namespace

Run::Run(Rank& rank, RunOptions options)
    : rank_(rank), options_(std::move(options)), paths_{options_.folder} {
  require<InputError>(!options_.resume || !options_.folder.empty(),
                      "only a run with a folder can be resumed");
  require<InputError>(options_.save_every.value_or(1) > 0,
                      "there must be a step or more between checkpoints");
  if (rank.index() == 0) {
    if (!options_.folder.empty()) folder_.emplace(options_.folder, options_.resume);
    if (!options_.trace.empty()) {
      if (options_.resume) options_.trace = first_free_name(options_.trace);
      require_new_trace(options_.trace);
    }
  }
  will_restore_ = rank.communicator().any("resuming", options_.resume && paths_.has_checkpoints());
}

bool Run::train(const Objective& objective, Optimizer& optimizer, const LoopOptions& loop) {
  check_samples(rank_, objective, loop);
  restore(optimizer, loop.steps);
  begin();
  return take_steps(objective, optimizer, loop, {loop.steps, loop.batch_size, "samples"});
}

void Run::restore(Optimizer& optimizer, int64_t last_step, const Checkpoints::Vet& vet) {
  if (!will_restore_) return;
  const auto vet_with_length = [&](const Resumed& found) {
    if (vet) vet(found);
    require<InputError>(found.step <= last_step, "{} has already taken {} steps, so it cannot end at step {}",
                        paths_.folder.string(), found.step, last_step);
  };
  const Resumed resumed = Checkpoints(optimizer, paths_.checkpoints()).resume(vet_with_length).value();
  steps_done_ = resumed.step;
  for (const std::string& damage : resumed.damaged) {
    if (folder_) fmt::print(stderr, "warning: a checkpoint is damaged: {}\n", printable(damage));
  }
}

void Run::begin(const std::string& options_file) {
  if (options_.saves) signals_.emplace();
  if (rank_.index() == 0 && !folder_) folder_.emplace(RunFolder::make_fresh(kParent), false);
  if (folder_) folder_->begin(steps_done_, options_file);
  paths_ = {
      gather_text(rank_.communicator(), "the run's folder", folder_ ? folder_->paths().folder : "").front()};
  if (!options_.saves) return;
  require<InputError>(is_taken(paths_.metrics()),
                      "rank {} cannot see {}: for checkpoints, all hosts must share --out", rank_.index(),
                      paths_.folder.string());
  paths_.require_writable();
}

bool Run::take_steps(const Objective& objective, Optimizer& optimizer, LoopOptions loop, const Workload& work,
                     const Notes& notes) {
  loop.steps_done = steps_done_;
  std::optional<RunSaver> saver;
  if (!options_.trace.empty()) loop.replay = false;  // a graph's kernels cannot be timed one by one
  loop.can_defer_report = [&saver, is_allowed = options_.trace.empty() && !loop.after_step](int64_t step) {
    return is_allowed && (!saver || saver->can_defer_report(step));
  };
  if (options_.saves) {
    const auto sync = [&] {
      if (folder_) folder_->sync();
    };
    RunSaver& made = saver.emplace(optimizer, paths_.checkpoints(),
                                   RunSaver::Options{.last_step = loop.steps,
                                                     .every = options_.save_every,
                                                     .keep = options_.keep,
                                                     .notes = notes,
                                                     .before_save = sync});
    loop.after_step = [&made, own = loop.after_step](int64_t step, const StepResult& result) {
      return made.after_step(step, result, own && !own(step, result));
    };
  }
  std::optional<Progress> progress;
  if (folder_) progress.emplace(stdout, work);
  std::optional<TraceFile> trace;
  if (!options_.trace.empty()) trace.emplace(rank_, options_.trace);
  int64_t step = 0;
  sherd::train(rank_, objective, optimizer, loop, [&](const StepReport& report) {
    step = report.step;
    if (folder_) folder_->log(report);
    if (progress) progress->show(report);
    if (trace) trace->end_step(step);
  });
  progress.reset();
  if (trace) {
    trace->finish();
    say("\n" + trace->table() + "\n");
  }
  steps_done_ = std::max(steps_done_, step);
  return steps_done_ == loop.steps;
}

void Run::say(const std::string& text) const {
  if (rank_.index() == 0) fmt::print("{}\n", printable(text));
  std::fflush(stdout);
}

}  // namespace sherd
