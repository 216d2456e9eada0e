#include <random>
#include <thread>

#include "tests/tools/jobs.h"

namespace sherd::test {
namespace {

/// Each file below a folder, with its contents.
std::map<Path, std::string> contents_of(const Path& folder) {
  std::map<Path, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = read_file(entry);
  }
  return files;
}

void check_same_bits(const Path& run, const Path& unbroken) {
  for (const char* field : {"step", "loss", "grad_norm", "lr"})
    CHECK(metric(run, field) == metric(unbroken, field));
  CHECK((contents_of(run / "model") == contents_of(unbroken / "model")));
  const auto last = static_cast<int64_t>(metric(run, "step").back());
  CHECK((contents_of(checkpoint(run, last)) == contents_of(checkpoint(unbroken, last))));
}

TEST_CASE("five steps, a restart and five more give the bits of ten") {
  const Jobs jobs;
  const std::string ten = "--steps 10 --save-every 5 --warmup-steps 2 --simulate-ranks 2 ";
  int count = 0;
  for (const auto& [job, flags] :
       {std::pair(&Jobs::language, "--precision bf16 --micro-batch-size 2 --recompute"),
        std::pair(&Jobs::language, "--precision fp16 --optimizer sgd --freeze *.wpe"),
        std::pair(&Jobs::images, "--precision bf16"),
        std::pair(&Jobs::images, "--precision fp32 --objective contrastive --crops 1x16,2x8")}) {
    INFO(flags);
    const std::string whole = fmt::format("whole {}", ++count), broken = fmt::format("broken {}", count);
    succeed((jobs.*job)(whole, ten + flags));
    jobs.copy_unfinished(whole, broken);
    check_contains(succeed(jobs.resume(broken, "--simulate-ranks 2")).out, {"Resuming after step 5"});
    check_same_bits(jobs / broken, jobs / whole);

    succeed({"export", "--checkpoint", jobs / broken, "--out", jobs / broken / "exported"});
    CHECK((contents_of(jobs / broken / "exported") == contents_of(jobs / whole / "model")));
  }
}

TEST_CASE("a run goes on with other ranks, and further than it first went") {
  const Jobs jobs;
  const std::string job = "--precision fp32 --schedule constant --optimizer sgd --lr 0.01 ";
  succeed(jobs.images("whole", job + "--steps 6"));
  succeed(jobs.images("parts", job + "--steps 2 --simulate-ranks 4"));
  const auto first_model = contents_of(jobs / "parts/model");
  succeed(jobs.resume("parts", "--steps 4 --simulate-ranks 3 --sharding none"));
  succeed(jobs.images("parts", job + "--steps 6 --resume"));
  const std::string options = read_file(jobs / "parts/resolved-options.toml");
  CHECK(options.find("simulate-ranks = 3") == std::string::npos);
  CHECK(options.find("\"none\"") == std::string::npos);
  CHECK(difference(metric(jobs / "parts", "loss"), metric(jobs / "whole", "loss")) < tolerance_of(fp32));
  CHECK((contents_of(jobs / "parts/model-earlier") == first_model));

  check_contains(succeed(jobs.resume("parts")).out, {"already finished"});
  CHECK(metric(jobs / "parts", "step") == metric(jobs / "whole", "step"));
}

TEST_CASE("synthetic data goes on with the length that the run chose") {
  const Jobs jobs;
  succeed(Words{"train", "--model", jobs / "gpt2.json", "--out", jobs / "run"} +
          words("--data synthetic --steps 1"));
  check_contains(succeed(jobs.resume("run", "--steps 2")).out, {"Resuming after step 1"});
}

TEST_CASE("a run that is killed at 20 random moments ends with the bits of an unbroken one") {
  const Jobs jobs;
  const std::string job = endless("--save-every 2 --keep-checkpoints 1 --simulate-ranks 2 --resume ");
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  int64_t logged = 0;
  for (int kill = 0; kill < 20; ++kill) {
    Running running(jobs.language("killed", job), jobs / "killed");
    // Every third dies while it starts or loads, and the others while they train and save.
    const bool dies_early = kill % 3 == 0;
    if (!dies_early) running.await_step(logged + 1 + static_cast<int64_t>(random() % 4));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % (dies_early ? 120'000 : 4'000)));
    running.signal_rank(0, SIGKILL);
    const Finished killed = running.finish();
    REQUIRE(killed.status == -SIGKILL);
    CHECK(killed.err.empty());
    if (!dies_early || logged > 0)
      logged = std::ranges::count(read_file(jobs / "killed/metrics.jsonl"), '\n');
  }
  const std::string end = fmt::format("--steps {}", logged + 3);
  check_contains(succeed(jobs.language("killed", job + end)).out, {"Resuming after"});
  succeed(jobs.language("whole", job + end));
  check_same_bits(jobs / "killed", jobs / "whole");
}

TEST_CASE("a signal to any rank, or through mpirun, saves one step and gives status 75") {
  const Jobs jobs;
  const Path run = jobs / "stopped";
  int64_t step = 0;
  const auto stop = [&](int mpi_ranks, const std::function<void(const Running&)>& send) {
    Running running(
        jobs.language("stopped", endless(mpi_ranks > 0 ? "--resume" : "--resume --simulate-ranks 2")), run,
        mpi_ranks);
    running.await_step(step + 2);
    send(running);
    const Finished stopped = running.finish();
    step = std::ssize(metric(run, "step"));
    CHECK(stopped.status == 75);
    check_contains(stopped.out, {fmt::format("Saved step {} and stopped", step)});
    CHECK(fs::exists(checkpoint(run, step)));
    CHECK_FALSE(fs::exists(run / "model"));
  };
  stop(0, [&](const Running& running) {
    check_refused(sherd_cli(jobs.resume("stopped")), {"another run is using"});
    running.signal_rank(0, SIGINT);
  });
  stop(2, [](const Running& running) { running.signal_rank(1, SIGTERM); });
  stop(2, [](const Running& running) { running.signal_mpirun(SIGUSR1); });

  const std::string end = fmt::format("--steps {} --simulate-ranks 2", step + 2);
  succeed(jobs.resume("stopped", end));
  succeed(jobs.language("whole", endless(end)));
  check_same_bits(run, jobs / "whole");
}

TEST_CASE("a run whose output has lost its reader saves and stops") {
  const Jobs jobs;
  const Words piped{"bash", "-o", "pipefail", "-c", R"("$0" "$@" | true)", "tools/sherd"};
  CHECK(run_process(piped + jobs.language("run", endless())).status == 75);
  CHECK(fs::exists(checkpoint(jobs / "run", std::ssize(metric(jobs / "run", "step")))));
}

TEST_CASE("a damaged checkpoint is named and passed over, and a run with no whole one is refused") {
  const Jobs jobs;
  succeed(jobs.language("whole", "--steps 4 --save-every 2"));
  fs::copy(jobs / "whole", jobs / "run", fs::copy_options::recursive);
  const auto damage = [&](int step) {
    fs::resize_file(checkpoint(jobs / "run", step) / "shard-00000.safetensors", 9000);
  };
  damage(4);
  const Finished exported =
      succeed({"export", "--checkpoint", jobs / "run", "--out", jobs / "earlier", "--json"});
  CHECK(Json::parse(exported.out)["step"] == 2);
  check_contains(exported.err, {"damaged", "step-00000004"});
  check_contains(succeed(jobs.resume("run")).err, {"damaged", "step-00000004/shard-00000.safetensors"});
  check_same_bits(jobs / "run", jobs / "whole");

  damage(2);
  damage(4);
  const auto before = contents_of(jobs / "run");
  check_refused(sherd_cli(jobs.resume("run")), {"every checkpoint", "step-00000002", "step-00000004"});
  check_refused(sherd_cli({"export", "--checkpoint", checkpoint(jobs / "run", 4), "--out", jobs / "none"}),
                {"damaged"});
  CHECK((contents_of(jobs / "run") == before));
  CHECK_FALSE(fs::exists(jobs / "none"));
}

TEST_CASE("settings and data that contradict a run are named, and change nothing") {
  const Jobs jobs;
  succeed(jobs.language("text", "--steps 2"));
  succeed(jobs.images("images", "--steps 1 --objective contrastive"));
  const auto before = contents_of(jobs / "text");
  const auto resume_with = [&](const Words& flags) {
    return sherd_cli(jobs.resume("text", "--steps 3") + flags);
  };
  check_refused(resume_with(words("--lr 0.5 --batch-size 4 --seq-len 8 --no-shuffle --optimizer sgd")),
                {"--lr is 0.5, but in the run it is 0.003", "--batch-size", "--seq-len", "--no-shuffle",
                 "--optimizer"});
  check_refused(resume_with(words("--steps 1")), {"already taken 2 steps"});
  check_refused(resume_with({"--model", jobs / "text/model"}), {"other weights"});
  check_refused(
      resume_with({"--model", jobs.write("other.json", R"({"resid_pdrop": 0, )" +
                                                           std::string(kGpt2WithDropout.substr(1)))}),
      {"resid_pdrop is 0, but in the run it is not set"});
  check_refused(
      resume_with({"--data", jobs.write("other.txt", "1" + read_file(jobs / "some text.txt").substr(1))}),
      {"--data"});
  check_refused(sherd_cli(jobs.resume("images", "--temperature 0.5 --image-size 8")),
                {"--temperature", "--image-size"});
  check_refused(sherd_cli(words("train --resume")), {"needs --out"});
  CHECK((contents_of(jobs / "text") == before));

  // The same data elsewhere, and a default that is spelled out, contradict nothing.
  fs::rename(jobs / "some text.txt", jobs / "moved.txt");
  succeed(jobs.resume("text", "--steps 3 --seq-len 16 --lr 3e-3") + Words{"--data", jobs / "moved.txt"});
  succeed(jobs.resume("images", "--temperature 0.1 --views 2"));
}

TEST_CASE("--resume starts afresh without a checkpoint, and spares what sherd did not write") {
  const Jobs jobs;
  succeed(jobs.language("run", "--steps 3 --no-save --lr 0.5"));
  CHECK_FALSE(fs::exists(jobs / "run/checkpoints"));
  jobs.write("run/metrics.jsonl", read_file(jobs / "run/metrics.jsonl") + R"({"step": 4, "lo)");
  check_contains(succeed(jobs.language("run", "--steps 2 --resume")).out, {"afresh", "lr 0.003"});
  CHECK(metric(jobs / "run", "step") == std::vector<double>{1, 2});

  for (const char* name : {"metrics.jsonl", "resolved-options.toml", "model/config.json"}) {
    const TempFolder theirs;
    theirs.write(name, R"({"step": 1, "loss": 0.5})");
    const auto before = contents_of(theirs.path());
    check_refused(sherd_cli(jobs.language("", "--steps 1 --resume") + Words{"--out", theirs.path()}),
                  {theirs.path().string()});
    CHECK((contents_of(theirs.path()) == before));
  }
}

TEST_CASE("a checkpoint exports after its model's folder has gone") {
  const Jobs jobs;
  succeed(jobs.language("base", "--steps 1"));
  jobs.write("base/model/generation_config.json", R"({"top_k": 3})");
  succeed(jobs.language("tuned", "--steps 2 --save-every 1") + Words{"--model", jobs / "base/model"});
  fs::remove_all(jobs / "base");
  const Words export_first{"export",  "--checkpoint", checkpoint(jobs / "tuned", 1),
                           "--dtype", "bf16",         "--out"};
  succeed(export_first + Words{jobs / "first"});
  CHECK(read_file(jobs / "first/generation_config.json") == R"({"top_k": 3})");
  CHECK(Json::parse(read_file(jobs / "first/config.json"))["dtype"] == "bfloat16");
  succeed({"eval", "--model", jobs / "first", "--data", jobs / "some text.txt"});
  check_refused(sherd_cli(export_first + Words{jobs / "first"}), {"already exists"});
  check_refused(sherd_cli({"export", "--checkpoint", jobs / "first", "--out", jobs / "x"}),
                {"not a checkpoint"});
}

// The first release wrote format_1/. Never write it again: users have such runs.
TEST_CASE("a run of format version 1 exports, and goes on as it did then") {
  const Jobs jobs;
  const Path stored = "tests/tools/format_1";
  succeed({"export", "--checkpoint", stored / "run", "--out", jobs / "exported"});
  const Finished scored = succeed(
      {"eval", "--model", jobs / "exported", "--data", stored / "text.txt", "--precision=fp32", "--json"});
  CHECK(difference({Json::parse(scored.out)["loss"].get<double>()},
                   {metric(stored / "run", "eval_loss")[0]}) < tolerance_of(fp32));

  fs::copy(stored / "run", jobs / "run", fs::copy_options::recursive);
  check_contains(succeed(jobs.resume("run", "--simulate-ranks 3")).out, {"Resuming after step 2"});
  for (const char* field : {"step", "lr", "loss", "grad_norm", "eval_loss"})
    CHECK(difference(metric(jobs / "run", field), metric(stored / "run", field)) < tolerance_of(fp32));
}

}  // namespace
}  // namespace sherd::test
