// A job that goes wrong ends, says why once, and loses nothing.

#include <unistd.h>

#include "tests/tools/jobs.h"

namespace sherd::test {
namespace {

/// Runs sherd after a line of shell, which may set limits, variables or further arguments.
Finished after(const std::string& shell, const Words& arguments, int mpi_ranks = 0) {
  return run_process(Words{"bash", "-c", shell + R"(; exec tools/sherd "$@")", "bash"} + arguments,
                     mpi_ranks);
}

void check_failed(const Finished& run, std::initializer_list<std::string_view> parts) {
  INFO(run.err);
  CHECK(run.status == 1);
  CHECK(run.err.find("error: ") == run.err.rfind("error: "));
  check_contains(run.err, parts);
}

bool is_running(pid_t process) {
  std::string id, name, state;
  return std::ifstream(fmt::format("/proc/{}/stat", process)) >> id >> name >> state && state != "Z";
}

TEST_CASE("ranks that differ at the start are refused, with what each has") {
  const Jobs jobs;
  const auto with_odd_rank = [&](const std::string& flags) {
    return after(fmt::format(R"([ "$PMIX_RANK" != 2 ] || set -- "$@" {})", flags),
                 Words{"train", "--config", jobs / "job.toml", "--out", jobs / "run"}, 3);
  };
  const auto quoted = [](const Path& path) { return "'" + path.string() + "'"; };
  jobs.write("job.toml", fmt::format("model = {}\ndata = {}\nsteps = 1\nthreads = 1",
                                     quoted(jobs / "gpt2.json"), quoted(jobs / "some text.txt")));
  check_refused(with_odd_rank("--lr 0.5 --recompute"),
                {"different settings", "--lr\n    rank 0 to 1: not set\n    rank 2: 0.5", "--recompute"});

  Json config = Json::parse(kGpt2WithDropout);
  config["layer_norm_epsilon"] = 0.25;  // changes no shape
  check_refused(with_odd_rank("--model " + quoted(jobs.write("other.json", config.dump()))),
                {"different model configs", "layer_norm_epsilon", "rank 2: 0.25"});

  std::string text = read_file(jobs / "some text.txt");
  text.front() = 'x';  // in a part that the odd rank does not tokenize
  check_refused(with_odd_rank("--data " + quoted(jobs.write("stale.txt", text))),
                {"different data files", "rank 0 to 1: 1 files", "rank 2: 1 files"});

  check_refused(with_odd_rank("--config missing.toml"), {"missing.toml"});
  CHECK_FALSE(fs::exists(jobs / "run"));

  const Finished moved =
      with_odd_rank("--data " + quoted(jobs.write("copy.txt", read_file(jobs / "some text.txt"))));
  INFO(moved.err);
  CHECK(moved.status == 0);
}

TEST_CASE("ranks that load different weights are refused") {
  const Jobs jobs;
  for (const std::string seed : {"0", "1"}) succeed(jobs.language(seed, "--steps 1 --seed " + seed));
  check_refused(after(fmt::format(R"(set -- "$@" --model "{}/$PMIX_RANK/model")", jobs.path().string()),
                      jobs.language("run", "--steps 1"), 2),
                {"weights\n    rank 0: ", "rank 1: "});
}

TEST_CASE("a rank that is killed or stopped is named, all end, and the run can go on") {
  const Jobs jobs;
  int64_t step = 0;
  const auto strike = [&](int rank, int signal, const std::string& flags) {
    Running running(jobs.language("run", endless("--resume --save-every 2 " + flags)), jobs / "run", 3);
    running.await_step(step + 5);
    const std::array processes{running.process_of(0), running.process_of(1), running.process_of(2)};
    running.signal_rank(rank, signal);
    Finished ended = running.finish();
    CHECK(std::ranges::none_of(processes, is_running));
    step = std::ssize(metric(jobs / "run", "step"));
    return ended;
  };
  const Finished killed = strike(1, SIGKILL, "");
  CHECK(killed.status == 128 + SIGKILL);
  check_contains(killed.err, {"rank 1 ", "signal 9"});
  check_failed(strike(2, SIGSTOP, "--timeout 3"), {"rank 2 stalled or died", "--timeout 3 s"});
  check_failed(strike(0, SIGSTOP, "--timeout 3 --no-shared-window"), {"rank 0 stalled or died"});
  check_contains(succeed(jobs.resume("run", fmt::format("--steps {}", step + 1))).out,
                 {"Resuming after step"});
}

TEST_CASE("tasks that MPI has not joined are refused") {
  const Jobs jobs;
  for (const char* variable : {"SLURM_STEP_NUM_TASKS", "PMI_SIZE"}) {
    check_refused(after(fmt::format("export {}=4", variable), jobs.language("run", "--steps 1")),
                  {"srun --mpi=pmix"});
  }
  CHECK_FALSE(fs::exists(jobs / "run"));
  // A batch script is one process, however many tasks it has asked for.
  CHECK(after("export SLURM_NTASKS=4", jobs.language("run", "--steps 1")).status == 0);
}

TEST_CASE("a run that diverges says where, and keeps the last checkpoint whose weights worked") {
  const Jobs jobs;
  const Finished run = sherd_cli(jobs.language("run",
                                               "--optimizer sgd --lr 1000000 --warmup-steps 100000 --clip 0 "
                                               "--steps 200 --precision fp32 --simulate-ranks 2 "
                                               "--save-every 1 --keep-checkpoints 1"));
  check_failed(run, {"diverged", "not finite"});
  check_contains(run.out, {"skipped: the "});
  std::istringstream lines(read_file(jobs / "run/metrics.jsonl"));
  int64_t applied = 0;
  for (std::string line; std::getline(lines, line);) applied += Json::parse(line)["skipped"] == false ? 1 : 0;
  REQUIRE(applied >= 2);
  // The last update that was applied is what broke the weights.
  succeed({"export", "--checkpoint", checkpoint(jobs / "run", applied - 1), "--out", jobs / "good"});
  const Finished scored = succeed(
      {"eval", "--model", jobs / "good", "--data", jobs / "some text.txt", "--json", "--precision=fp32"});
  CHECK(Json::parse(scored.out)["loss"].is_number());
  CHECK_FALSE(fs::exists(jobs / "run/model"));
  CHECK_FALSE(fs::exists(checkpoint(jobs / "run", applied - 2)));
  CHECK_FALSE(fs::exists(checkpoint(jobs / "run", applied + 1)));
}

TEST_CASE("a folder that cannot be written, or a disk that is too small, is found before training") {
  const Jobs jobs;
  check_refused(sherd_cli(jobs.language("gpt2.json/run", "")),
                {"cannot write in", "gpt2.json", "Not a directory"});
  fs::create_directory(jobs / "locked");
  fs::permissions(jobs / "locked", fs::perms::owner_read | fs::perms::owner_exec);
  const auto trace_in = [&](const Path& folder) {
    return sherd_cli(jobs.language("run", "--trace") + Words{jobs / folder / "trace.json"});
  };
  check_refused(trace_in("gpt2.json"), {"--trace"});
  if (geteuid() != 0) {
    check_refused(sherd_cli(jobs.language("locked/run", "")), {"locked", "Permission denied"});
    check_refused(trace_in("locked"), {"--trace"});
  }

  const Path vast =
      jobs.write("vast.json", R"({"model_type": "gpt2", "n_embd": 65536, "n_head": 64, "n_layer": 200})");
  check_refused(
      sherd_cli(
          jobs.language("run", "--memory 1000000TiB --seq-len 8 --save-every 1 --keep-checkpoints 300") +
          Words{"--model", vast}),
      {"the disk of", "112.5 TiB for each checkpoint"});
  CHECK_FALSE(fs::exists(jobs / "run"));
}

TEST_CASE("a write that fails in a run ends it, and the checkpoint before goes on") {
  const Jobs jobs;
  succeed(jobs.language("run", "--steps 2 --keep-checkpoints 1"));
  check_failed(after("ulimit -f 20", jobs.resume("run", "--steps 6 --save-every 2 --simulate-ranks 2")),
               {"cannot write", "shard-0000", "File too large"});
  check_contains(succeed(jobs.resume("run", "--steps 6")).out, {"Resuming after step 2"});
  CHECK(metric(jobs / "run", "step") == std::vector<double>{1, 2, 3, 4, 5, 6});
}

TEST_CASE("a result that cannot be written is an error, but a lost log does not fail a run") {
  const Jobs jobs;
  const auto to_full_disk = [](const Words& arguments) { return after("exec >/dev/full", arguments); };
  CHECK(to_full_disk(jobs.language("run", "--steps 1")).status == 0);
  const Words model{"--threads", "1", "--model", jobs / "run/model"};
  for (const Words& command : {Words{"eval", "--json", "--data", jobs / "some text.txt"}, Words{"generate"}})
    check_failed(to_full_disk(command + model), {"cannot write the output", "No space"});
  check_failed(to_full_disk({"--version"}), {"No space"});
}

TEST_CASE("of runs that start together in one folder, one trains and the others are refused") {
  const Jobs jobs;
  std::array<std::future<Finished>, 3> runs;
  for (auto& run : runs)
    run = std::async(std::launch::async, sherd_cli, jobs.language("run", "--steps 20"), 0);
  int trained = 0;
  for (auto& run : runs) {
    const Finished ended = run.get();
    INFO(ended.err);
    trained += ended.status == 0 ? 1 : 0;
    if (ended.status != 0) check_refused(ended, {(jobs / "run").string()});
  }
  CHECK(trained == 1);
  CHECK(metric(jobs / "run", "step").size() == 20);
}

TEST_CASE("memory that the system refuses is an error, not a crash") {
  if (kWatchesAddresses) SKIP();
  const Jobs jobs;
  check_failed(after("ulimit -v 1000000", jobs.language("run",
                                                        "--memory 1TiB --batch-size 1000000 "
                                                        "--micro-batch-size 1000000 --steps 1")),
               {"out of memory"});
}

}  // namespace
}  // namespace sherd::test
