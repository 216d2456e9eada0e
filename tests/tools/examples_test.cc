#include "tests/tools/cli.h"

namespace sherd::test {
namespace {

TEST_CASE("each example at least halves its loss on two ranks") {
  for (const std::string name : {"all_wrapped_root", "repeated_passes"}) {
    const Finished run = run_process({"examples/" + name, "--simulate-ranks", "2"});
    INFO(name << ": " << run.out << run.err);
    REQUIRE(run.status == 0);
    const Words printed = words(run.out);  // lines of "step N loss X"
    CHECK(std::stod(printed.back()) < std::stod(printed.at(3)) / 2);
  }
}

TEST_CASE("a program of one's own gets metrics and checkpoints, and resumes") {
  const TempFolder folder;
  const Words command{"env", "BUILD_WORKING_DIRECTORY=" + folder.path().string(), "examples/own_training"};
  REQUIRE(run_process(command + words("--simulate-ranks 2")).status == 0);
  const Path run = folder / "runs/denoiser";
  const std::vector<double> whole = metric(run, "loss");
  CHECK(whole.back() < whole.front() / 2);

  REQUIRE(std::filesystem::remove_all(run / "checkpoints/step-00000200") > 0);
  const Finished resumed = run_process(command + words("--simulate-ranks 2"));
  CHECK(resumed.out.find("step 100/") == std::string::npos);
  CHECK(metric(run, "loss") == whole);
}

TEST_CASE("the Slurm script requeues only a run that has saved and stopped") {
  const TempFolder folder;
  const auto fake = [&](const char* name, const std::string& body) {
    std::filesystem::permissions(folder.write(name, "#!/bin/sh\n" + body), std::filesystem::perms::owner_all);
  };
  fake("scontrol", "echo scontrol $*");
  for (const int status : {0, 1, 75}) {
    fake("srun", fmt::format("kill -TERM $PPID; echo $*; exit {}", status));
    const Finished job = run_process({"env", "PATH=" + folder.path().string() + ":/usr/bin:/bin",
                                      "SLURM_JOB_ID=7", "bash", "examples/requeue.sbatch", "--out", "run"});
    CHECK(job.out == std::string("--mpi=pmix sherd train --out run --resume\n") +
                         (status == 75 ? "scontrol requeue 7\n" : ""));
    CHECK(job.status == status % 75);
  }
}

}  // namespace
}  // namespace sherd::test
