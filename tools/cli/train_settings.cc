#include "tools/cli/train_settings.h"

#include <cmath>
#include <map>

#include "runtime/printable.h"

namespace sherd {
namespace {

constexpr int64_t kLeastFreshSteps = 300;
constexpr int64_t kLongestWarmup = 2000;

/// Whether training is to change loaded weights, which calls for a gentler rate.
bool is_fine_tuning(const Job& job) {
  return job.loaded != nullptr && std::ranges::any_of(job.loaded->parameters(), &Parameter::is_trainable);
}

std::string_view describe_weights(const Job& job) {
  if (job.loaded == nullptr) return "fresh";
  return job.loaded == job.model.get() ? "loaded" : "a fresh head on loaded";
}

}  // namespace

Flags resolve_flags(int ranks, const Job& job, DType precision) {
  const bool is_fresh = !is_fine_tuning(job);
  Flags flags = job.resolved;
  flags.objective = flags.objective.value_or("lm");
  flags.precision = traits_of(precision).name;
  const int64_t batch_size = flags.batch_size.value_or(std::max<int64_t>(job.batch_size, ranks));
  flags.batch_size = batch_size;
  if (!flags.micro_batch_size && !job.prefers_whole_batch) flags.micro_batch_size = job.micro_batch_size;

  const double samples = flags.epochs.value_or(1) * static_cast<double>(job.objective.sample_count);
  const int64_t least_steps = is_fresh && !flags.epochs ? kLeastFreshSteps : 1;
  const int64_t steps =
      flags.steps.value_or(std::max(least_steps, ceil_div(std::llround(samples), batch_size)));
  flags.steps = steps;
  flags.epochs.reset();
  flags.warmup_steps = flags.warmup_steps.value_or(std::min(steps / 20, kLongestWarmup));

  const double adamw_lr = is_fresh ? job.adamw_lr : 2e-5, sgd_lr = is_fresh ? 0.1 : 1e-3;
  flags.lr = flags.lr.value_or(flags.optimizer == "sgd" ? sgd_lr : adamw_lr);
  return flags;
}

LoopOptions make_loop_options(int ranks, const Flags& resolved, const Job& job) {
  const std::map<std::string, Decay> decays{
      {"cosine", Decay::cosine}, {"linear", Decay::linear}, {"constant", Decay::constant}};
  LoopOptions loop{
      .steps = resolved.steps.value(),
      .batch_size = resolved.batch_size.value(),
      .schedule = {resolved.lr.value(), decays.at(resolved.schedule), resolved.warmup_steps.value()},
      .shuffle = !resolved.no_shuffle,
      .replay = resolved.graph,
      .eval_every = resolved.eval_every.value_or(0)};
  const int64_t share = ceil_div(loop.batch_size, ranks);
  loop.micro_batch_size = std::min(share, resolved.micro_batch_size.value_or(share));
  require<InputError>(
      !job.needs_whole_batch || loop.micro_batch_size == share,
      "--micro-batch-size {} is less than a rank's {} samples, and would leave the loss fewer negatives. "
      "To save memory, use --recompute or more ranks",
      loop.micro_batch_size, share);
  if (job.evaluate) loop.evaluate = [&job, size = loop.micro_batch_size] { return job.evaluate(size); };
  return loop;
}

std::unique_ptr<Optimizer> make_optimizer(Fsdp& fsdp, const Flags& flags) {
  if (flags.optimizer == "sgd") {
    return std::make_unique<Sgd>(
        fsdp, SgdOptions{.momentum = 0.9, .weight_decay = flags.weight_decay, .clip_norm = flags.clip});
  }
  return std::make_unique<AdamW>(fsdp,
                                 AdamWOptions{.weight_decay = flags.weight_decay, .clip_norm = flags.clip});
}

void print_line(std::string_view topic, const std::string& text) {
  fmt::print("{:<10} {}\n", topic, printable(text));
}

void print_settings(const Rank& rank, const Flags& flags, const ModelSource& source, const Job& job,
                    const LoopOptions& loop, const Path& out) {
  int64_t total = 0, frozen = 0;
  for (const Parameter& parameter : job.model->parameters()) {
    total += parameter.shape().numel();
    frozen += parameter.is_trainable() ? 0 : parameter.shape().numel();
  }
  print_line("model",
             fmt::format("{}, {} parameters{}, {} weights", source.description, total,
                         frozen > 0 ? fmt::format(" ({} frozen)", frozen) : "", describe_weights(job)));
  print_line("data", fmt::format("{}, {}, seed {}", job.data_description,
                                 loop.shuffle ? "shuffled" : "in order", rank.seed()));
  if (job.evaluate) print_line("held out", job.held_out_description);
  print_line("steps", fmt::format("{}, batch size {}, micro-batch size {}", loop.steps, loop.batch_size,
                                  loop.micro_batch_size));
  print_line("optimizer", fmt::format("{}, lr {:.3g}, {} after {} warm-up steps, weight decay {}, clip {}",
                                      flags.optimizer, loop.schedule.peak, flags.schedule,
                                      loop.schedule.warmup_steps, flags.weight_decay, flags.clip));
  print_line("machine",
             fmt::format("{}, ranks {}, threads per rank {}, {}, sharding {}{}", rank.device_name(),
                         rank.world_size(), rank.threads(), flags.precision.value(), flags.sharding,
                         flags.recompute ? ", recompute" : ""));
  print_line("out", out.string());
  std::fflush(stdout);
}

}  // namespace sherd
