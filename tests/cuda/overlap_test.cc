// The host launches a step before it has the result of the step before.

#include <cmath>

#include "autograd/ops.h"
#include "kernels/algebra.h"
#include "models/layers.h"
#include "tests/emulator/emulator.h"
#include "tests/support/testing.h"
#include "train/run.h"

namespace sherd::test {
namespace {

/// The sample of step 4 is not finite, so that step is skipped.
struct SmallJob {
  explicit SmallJob(Rank& rank, DType precision = bf16) : fsdp(rank, model, {.precision = precision}) {}

  Linear model{8, 8};
  Fsdp fsdp;
  AdamW optimizer{fsdp, {}};
  int64_t uploaded_count = 0;
  Objective objective{
      100,
      [this](const MicroBatch& batch) {
        return [this, batch] {
          const Array input = Array::random({std::ssize(batch.samples), 8}, batch.position);
          return std::vector{
              (++uploaded_count == 4 ? input.map([](double) { return NAN; }) : input).to_tensor()};
        };
      },
      [this](const std::vector<Tensor>& x) { return mean_squared_error(dropout(model(x[0]), 0.25), x[0]); }};
  LoopOptions loop{.steps = 10, .batch_size = 4, .micro_batch_size = 4, .schedule = {.peak = 0.1}};
};

struct TrainingResult {
  std::vector<double> weights;
  std::vector<std::string> faults;
  /// For each report, how many later steps had been launched.
  std::vector<int64_t> leads;
};

TrainingResult train_small_job(Rank& rank, bool defers, bool replays, DType precision = bf16) {
  SmallJob job(rank, precision);
  job.loop.replay = replays;
  job.loop.can_defer_report = [=](int64_t /*step*/) { return defers; };
  job.loop.evaluate = [] { return Scores(); };
  job.loop.eval_every = 8;
  TrainingResult result;
  train(rank, job.objective, job.optimizer, job.loop, [&](const StepReport& report) {
    result.faults.push_back(report.result.fault);
    result.leads.push_back(job.uploaded_count - report.step);
  });
  result.weights = Array::of(job.fsdp.weights(job.model.weight)).values;
  result.weights.push_back(static_cast<double>(job.optimizer.update_counts().at("weight")));
  return result;
}

TEST_CASE("overlapped steps give the same bits and faults, across a skipped step too") {
  for (const int rank_count : {1, 2}) {
    const auto run = [&](bool defers, bool replays) {
      return on_ranks(rank_count, [&](Rank& rank) { return train_small_job(rank, defers, replays); }).front();
    };
    const TrainingResult expected = run(false, false);
    CHECK(expected.weights.back() == 9);
    CHECK(expected.leads == std::vector<int64_t>(10));
    check_contains(expected.faults[3], {"the loss is not finite"});
    for (const bool replays : {false, true}) {
      const TrainingResult overlapped = run(true, replays);
      CHECK(overlapped.weights == expected.weights);
      CHECK(overlapped.faults == expected.faults);
      // Not after the skipped step, before the evaluation, or at the end.
      CHECK(overlapped.leads == std::vector<int64_t>{1, 1, 1, 1, 0, 1, 1, 0, 1, 0});
    }
  }
}

TEST_CASE("steps with a loss scale do not overlap") {
  Rank rank;
  CHECK(train_small_job(rank, true, false, fp16).leads == std::vector<int64_t>(10));
}

TEST_CASE("a run saves the state of the very step that is due, while its other steps overlap") {
  const TempFolder directory;
  const auto run = [&](bool resumes) {
    Rank rank;
    SmallJob job(rank);
    job.uploaded_count = 4;  // past the bad sample
    job.loop.replay = true;
    Run(rank, {.folder = directory / "run", .resume = resumes, .save_every = 6})
        .train(job.objective, job.optimizer, job.loop);
    return Array::of(job.fsdp.weights(job.model.weight)).values;
  };
  const std::vector<double> expected = run(false);
  const std::filesystem::directory_iterator saved(RunPaths{directory / "run"}.checkpoints());
  std::filesystem::remove_all(std::ranges::max(std::vector<Path>(begin(saved), end(saved))));
  CHECK(run(true) == expected);
}

TEST_CASE("work whose shapes keep changing is seldom recorded as a graph") {
  Rank rank;
  Replay replay(rank);
  const Tensor total = kernels::zeros({});
  const int64_t before = emulator::counts().graph_launches;
  for (int index = 0; index < 60; ++index)
    replay.run(std::to_string(index / 3), [&] { kernels::deposit(kernels::full({}, 1), {total, true}); });
  CHECK(Array::of(total).values[0] == 60);
  CHECK(emulator::counts().graph_launches - before == 4);
}

}  // namespace
}  // namespace sherd::test
