#include <atomic>

#include "runtime/agreement.h"
#include "tools/cli/preflight.h"
#include "tools/cli/run_identity.h"
#include "tools/cli/train_flags.h"
#include "tools/cli/train_settings.h"
#include "train/peak_rate.h"
#include "train/run.h"
#include "train/stop_signals.h"

namespace sherd {
namespace {

/// One rank's part in `sherd train`. It writes nothing until all input has been checked.
class Training {
 public:
  Training(Rank& rank, const Flags& given)
      : rank_(rank),
        run_(rank, {given.out, given.resume, !given.no_save, given.save_every, given.keep_checkpoints,
                    given.trace}),
        source_(given),
        job_(for_training(make_job(rank, given, source_), given)),
        sharding_(resolve_sharding(given, job_)),
        flags_(
            fit_to_device(rank, job_, resolve_flags(rank.world_size(), job_, sharding_.precision.compute))),
        identity_(flags_, source_, job_),
        loop_(make_loop_options(rank.world_size(), flags_, job_)) {}

  /// Returns false if a signal stopped it.
  bool run() {
    require_agreement(rank_.communicator(), "jobs", identity_.traits());
    require_memory(rank_, job_, flags_);
    if (rank_.index() == 0) require_disk(job_, flags_, {flags_.out.empty() ? Run::kParent : flags_.out});
    check_samples(rank_, job_.objective, loop_);
    check_samples(rank_, job_.held_out, {.steps = job_.held_out.sample_count, .shuffle = false});
    const double peak_flops = measure_peak_flops(rank_, sharding_.precision.compute);
    if (run_.will_restore()) {
      for (const Parameter& parameter : job_.model->parameters())
        parameter.set_initializer(init::constant(0));
    }
    Fsdp fsdp(rank_, *job_.model, sharding_);
    const std::unique_ptr<Optimizer> optimizer = make_optimizer(fsdp, flags_);
    run_.restore(*optimizer, loop_.steps,
                 [&](const Resumed& found) { identity_.require_same(found.notes, run_.paths().folder); });
    const bool had_finished = run_.steps_done() == loop_.steps;

    run_.begin(rank_.index() == 0 ? options_file_for(get_stored_flags()) : "");
    if (rank_.index() == 0) announce(had_finished);
    if (!take_steps(*optimizer, peak_flops)) return false;
    job_.model->set_training(false);
    if (!flags_.no_save) save_model(fsdp, had_finished);
    if (job_.epilogue) run_.say("\n" + job_.epilogue());
    return true;
  }

 private:
  /// A micro-batch size that was fitted to this GPU is left out, since the run may resume on another layout.
  Flags get_stored_flags() const {
    Flags flags = flags_;
    if (rank_.gpu() != nullptr) flags.micro_batch_size = job_.resolved.micro_batch_size;
    return flags;
  }

  void announce(bool had_finished) const {
    const RunPaths& paths = run_.paths();
    print_settings(rank_, flags_, source_, job_, loop_, paths.folder);
    if (flags_.resume) {
      run_.say(run_.steps_done() > 0 ? fmt::format("Resuming after step {}", run_.steps_done())
                                     : "There is no checkpoint yet: starting afresh");
    }
    // So model/, if it is there, is always that of the newest checkpoint.
    if (!flags_.no_save && !had_finished && is_taken(paths.model())) {
      run_.say("The earlier model is now in " +
               move_aside(paths.model(), paths.folder / "model-earlier").string());
    }
  }

  bool take_steps(Optimizer& optimizer, double peak_flops) {
    const Workload work{loop_.steps, loop_.batch_size * job_.items_per_sample, job_.item,
                        static_cast<double>(loop_.batch_size) * job_.flops_per_sample, peak_flops};
    const bool has_notes = rank_.index() == 0 && !flags_.no_save;
    if (run_.take_steps(job_.objective, optimizer, loop_, work,
                        has_notes ? identity_.notes_with(job_.exported.value()) : Notes()))
      return true;
    run_.say(fmt::format("Saved step {} and stopped. To go on, run this again with --resume and --out {}",
                         run_.steps_done(), run_.paths().folder.string()));
    return false;
  }

  void save_model(const Fsdp& fsdp, bool had_finished) const {
    const Path folder = run_.paths().model();
    if (rank_.communicator().any("the final model", rank_.index() == 0 && had_finished && is_taken(folder))) {
      run_.say("The run had already finished. Its model is in " + folder.string());
      return;
    }
    const auto& [model, kind, config, files] = job_.exported.value();
    const auto read = [&](const Parameter& parameter, Range elements) {
      return fsdp.weights(parameter, elements);
    };
    try {
      export_model(*model, kind, config, read, folder, {.files = files});
    } catch (const InputError& error) {
      fail("cannot save the model: {}",
           error.what());  // after training, this is a failed run and no wrong input
    }
    run_.say("Saved the model in " + folder.string());
  }

  Rank& rank_;
  Run run_;
  ModelSource source_;
  Job job_;
  FsdpOptions sharding_;
  Flags flags_;
  RunIdentity identity_;
  LoopOptions loop_;
};

void run_train(CommandLine& line) {
  const Flags flags = read_train_flags(line);
  if (!flags.no_save) exit_on_stop_signals();
  std::atomic<bool> was_stopped = false;
  run_on_ranks(flags, [&](Rank& rank) {
    require_same_flags(rank, flags);
    was_stopped = !Training(rank, flags).run();
  });
  if (was_stopped) throw Exit(kStoppedStatus);
}

const Subcommand command("train", "Train a language or image model. Defaults are in parentheses.",
                         "  sherd train\n"
                         "  sherd train --model gpt2/ --data books/ --out tuned\n"
                         "  mpirun -n 8 sherd train --config job.toml --out run --resume\n"
                         "  sherd train --model resnet.json --data photos/ --objective contrastive\n",
                         run_train);

}  // namespace
}  // namespace sherd
