#include "train/loop.h"

#include <algorithm>
#include <map>

#include "kernels/algebra.h"
#include "train/run_ahead.h"
#include "train/sample_order.h"

namespace sherd {
namespace {

/// Enough for an fp16 loss scale to come down from anywhere.
constexpr int kMostSkippedInARow = 40;

SampleOrder order_of(const Rank& rank, const Objective& objective, const LoopOptions& options) {
  return {objective.sample_count,
          options.shuffle ? std::optional(derive_key(rank.seed(), "order")) : std::nullopt};
}

/// Runs a step's backwards, as they come or together as a graph, and then its update.
class StepRunner {
 public:
  StepRunner(Rank& rank, const Objective& objective, bool replays) : objective_(objective) {
    if (replays && rank.gpu() != nullptr) replay_.emplace(rank);
  }

  void take(int64_t round, const std::vector<Tensor>& inputs) {
    if (!replay_) {
      backward(objective_.loss(inputs));
      return;
    }
    // A graph reads the addresses that it was recorded with.
    std::vector<Tensor>& kept = kept_[round];
    kept.resize(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!kept[i] || kept[i].shape() != inputs[i].shape() || kept[i].dtype() != inputs[i].dtype())
        kept[i] = Tensor::empty_like(inputs[i]);
      kernels::deposit(inputs[i], {kept[i]});
      signature_ += format_as(inputs[i].shape());
    }
  }

  void start_update(Optimizer& optimizer) {
    if (!replay_) {
      optimizer.start_step();
      return;
    }
    optimizer.start_step(*replay_, std::exchange(signature_, ""), [&] {
      for (const auto& [round, inputs] : kept_) backward(objective_.loss(inputs));
    });
  }

 private:
  const Objective& objective_;
  std::optional<Replay> replay_;
  std::map<int64_t, std::vector<Tensor>> kept_;
  std::string signature_;
};

/// The part of a step that follows its backwards. It reports a step after launching the next one, where it
/// may.
class StepFinisher {
 public:
  using Report = std::function<void(const StepReport&)>;

  StepFinisher(Rank& rank, Optimizer& optimizer, const LoopOptions& options, const Report& report)
      : rank_(rank),
        optimizer_(optimizer),
        options_(options),
        report_(report),
        counted_(optimizer.fsdp().collectives()) {}

  /// Returns whether training continues.
  bool finish(int64_t step, StepRunner& runner) {
    optimizer_.set_lr(options_.schedule.at(step, options_.steps));
    runner.start_update(optimizer_);
    const CollectiveCounts counts = optimizer_.fsdp().collectives();
    const StepReport started{
        .step = step, .lr = optimizer_.lr(), .collectives = counts - std::exchange(counted_, counts)};
    if (const std::optional<StepReport> deferred = std::exchange(deferred_, std::nullopt)) {
      require(report_step(*deferred, /*is_deferred=*/true),
              "after_step cannot end training at step {}, whose report was deferred", deferred->step);
    }
    if (!can_defer_report(step)) return report_step(started, /*is_deferred=*/false);
    deferred_ = started;
    return true;
  }

 private:
  bool is_evaluation_due(int64_t step) const {
    return options_.evaluate &&
           (step == options_.steps || (options_.eval_every > 0 && step % options_.eval_every == 0));
  }

  bool can_defer_report(int64_t step) const {
    return options_.can_defer_report && optimizer_.can_overlap_steps() && step < options_.steps &&
           !is_evaluation_due(step) && skipped_in_a_row_ == 0 && options_.can_defer_report(step);
  }

  bool report_step(StepReport report, bool is_deferred) {
    report.result = optimizer_.finish_step();
    if (!is_deferred) rank_.synchronize();
    report.time = unix_seconds();
    if (is_evaluation_due(report.step)) report.scores = options_.evaluate();
    counted_ = optimizer_.fsdp().collectives();
    report.peak_bytes = std::ranges::max(
        rank_.communicator().gather_values("peak memory", std::vector{rank_.allocator()->usage().footprint}));
    report_(report);
    require_progress(report);
    return !options_.after_step || options_.after_step(report.step, report.result);
  }

  void require_progress(const StepReport& report) {
    skipped_in_a_row_ = report.result.is_applied ? 0 : skipped_in_a_row_ + 1;
    const bool ends_broken = report.step == options_.steps && !std::isfinite(report.result.loss);
    if (skipped_in_a_row_ < kMostSkippedInARow && !ends_broken) return;
    require(!report.result.fault.empty(), "the {} steps up to step {} had no target to learn from",
            skipped_in_a_row_, report.step);
    fail("training has diverged: at step {}, {}. A lower learning rate may help", report.step,
         report.result.fault);
  }

  Rank& rank_;
  Optimizer& optimizer_;
  const LoopOptions& options_;
  const Report& report_;
  std::optional<StepReport> deferred_;
  CollectiveCounts counted_;
  int skipped_in_a_row_ = 0;
};

}  // namespace

void check_samples(Rank& rank, const Objective& objective, const LoopOptions& options) {
  if (!objective.check) return;
  const SampleOrder order = order_of(rank, objective, options);
  const int64_t count =
      std::min(objective.sample_count, std::max<int64_t>(options.steps * options.batch_size, 10'000));
  // In rounds, so that the ranks soon hear of an error, and none waits for long.
  for_each_piece({0, count}, int64_t{256} * rank.world_size(), [&](Range round) {
    share_among_threads(round.part(rank.index(), rank.world_size()), rank.threads(), [&](Range positions) {
      for (int64_t at = positions.begin; at < positions.end; ++at) objective.check(order[at]);
    });
    rank.communicator().barrier("checking the data");
  });
}

void train(Rank& rank, const Objective& objective, Optimizer& optimizer, const LoopOptions& options,
           const std::function<void(const StepReport&)>& report) {
  require(objective.sample_count > 0 && options.batch_size > 0 && options.micro_batch_size > 0,
          "cannot train on {} samples in batches of {} and micro-batches of {}", objective.sample_count,
          options.batch_size, options.micro_batch_size);
  const LrSchedule& schedule = options.schedule;
  rank.communicator().barrier(fmt::format("{} steps of {} from {}{}, lr {}, decay {} after {}", options.steps,
                                          options.batch_size, objective.sample_count,
                                          options.shuffle ? "" : " in order", schedule.peak,
                                          static_cast<int>(schedule.decay), schedule.warmup_steps));
  const SampleOrder order = order_of(rank, objective, options);
  // Ranks must make the same calls, so one that has run out of samples goes on with none.
  const Range mine = Range{0, options.batch_size}.part(rank.index(), rank.world_size());
  const int64_t rounds = ceil_div(ceil_div(options.batch_size, rank.world_size()), options.micro_batch_size);

  StepRunner runner(rank, objective, options.replay);
  StepFinisher finisher(rank, optimizer, options, report);
  bool goes_on = true;
  const auto prepare = [&](int64_t index) {
    const int64_t step = options.steps_done + index / rounds + 1, round = index % rounds;
    const Range positions = mine.part(round, rounds).shifted((step - 1) * options.batch_size);
    MicroBatch batch{.position = positions.begin};
    for (int64_t at = positions.begin; at < positions.end; ++at) batch.samples.push_back(order[at]);
    return [&, step, round, inputs = objective.prepare(batch)] {
      runner.take(round, inputs());
      if (round == rounds - 1) goes_on = finisher.finish(step, runner);
    };
  };
  run_ahead((options.steps - options.steps_done) * rounds, prepare, [&] { return goes_on; });
}

}  // namespace sherd
