#include <cstdio>

#include "kernels/algebra.h"
#include "models/layers.h"
#include "tests/support/testing.h"
#include "train/evaluation.h"
#include "train/progress.h"
#include "train/run.h"
#include "train/run_saver.h"

namespace sherd::test {
namespace {

struct Pair : ModuleOf<Pair> {
  Variable forward(const Variable& x) { return head(trunk(x)); }

  Linear& trunk = add<Linear>("trunk", 2, 2);
  Linear& head = add<Linear>("head", 2, 2);
};

struct SmallJob {
  Rank rank{{.threads = 1}};
  Pair model;
  Fsdp fsdp{rank, model};
  AdamW optimizer{fsdp, {}};
  Objective objective{4,
                      [](const MicroBatch& batch) {
                        return [rows = std::ssize(batch.samples)] {
                          return std::vector{kernels::zeros({rows, 2})};
                        };
                      },
                      [this](const std::vector<Tensor>& x) { return mean_squared_error(model(x[0]), x[0]); }};
};

TEST_CASE("an evaluation gives each module its own mode back, even if it throws") {
  SmallJob job;
  job.model.trunk.set_training(false);
  const auto modes = [&] {
    return std::vector{job.model.is_training(), job.model.trunk.is_training(), job.model.head.is_training()};
  };
  evaluate_loss(job.rank, job.model, job.objective, 2);
  CHECK(modes() == std::vector{true, false, true});

  job.objective.loss = [&](const std::vector<Tensor>& /*x*/) -> Loss {
    CHECK(modes() == std::vector{false, false, false});
    fail("a bad sample");
  };
  CHECK(error_of([&] { evaluate_loss(job.rank, job.model, job.objective, 2); }) == "a bad sample");
  CHECK(modes() == std::vector{true, false, true});
}

TEST_CASE("a loop that is already past its end takes no step") {
  SmallJob job;
  train(job.rank, job.objective, job.optimizer, {.steps = 2, .steps_done = 3},
        [](const StepReport& report) { FAIL("it took step " << report.step); });
}

TEST_CASE("without a count of steps between checkpoints, the clock decides") {
  SmallJob job;
  for (const auto& [hours, expected] : {std::pair(0, std::vector<int64_t>{3, 2, 1}), {1, {3}}}) {
    const TempFolder folder;
    RunSaver saver(job.optimizer, folder.path(),
                   {.last_step = 3, .interval = std::chrono::hours(hours), .keep = 9});
    for (int64_t step = 1; step <= 3; ++step) CHECK(saver.after_step(step, {}));
    CHECK(CheckpointFolder(folder.path()).steps() == expected);
  }
}

TEST_CASE("progress shows no utilisation above the peak") {
  const auto shows_it = [](double flops_per_step, double peak_flops) {
    const TempFolder folder;
    FILE* const out = std::fopen((folder / "log").c_str(), "we");
    REQUIRE(out != nullptr);
    Progress(out, {1, 1, "samples", flops_per_step, peak_flops}).show({.step = 1});
    std::fclose(out);
    return read_file(folder / "log").find("MFU") != std::string::npos;
  };
  CHECK(shows_it(1, 1e30));
  CHECK_FALSE(shows_it(1e30, 1));
  CHECK_FALSE(shows_it(0, 0));
}

TEST_CASE("a rank records nothing after a traced run, even one that threw") {
  for (const bool throws : {false, true}) {
    SmallJob job;
    const TempFolder folder;
    LoopOptions loop{.steps = 2, .batch_size = 2};
    loop.after_step = [&](int64_t step, const StepResult& /*result*/) {
      require(!throws || step < 2, "a bad step");
      return true;
    };
    Run run(job.rank, {.folder = folder / "run", .saves = false, .trace = folder / "trace.json"});
    if (throws) {
      CHECK(error_of([&] { run.train(job.objective, job.optimizer, loop); }) == "a bad step");
    } else {
      CHECK(run.train(job.objective, job.optimizer, loop));
    }
    check_contains(read_file(folder / "trace.json"), {"kernel"});
    job.model(kernels::zeros({1, 2}));
    CHECK(job.rank.trace().take().empty());
  }
}

}  // namespace
}  // namespace sherd::test
