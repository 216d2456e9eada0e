#pragma once

#include <csignal>
#include <fstream>
#include <future>

#include "tests/tools/cli.h"

// Tiny jobs, and ways to interfere with them.
namespace sherd::test {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view kGpt2WithDropout =
    R"({"model_type": "gpt2", "vocab_size": 256, "n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2})";
constexpr std::string_view kResNet =
    R"({"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]})";

inline Finished succeed(const Words& arguments, int mpi_ranks = 0) {
  Finished run = sherd_cli(arguments, mpi_ranks);
  INFO(run.err);
  REQUIRE(run.status == 0);
  return run;
}

inline Path checkpoint(const Path& run, int64_t step) {
  return run / fmt::format("checkpoints/step-{:08}", step);
}

class Jobs : public TempFolder {
 public:
  Jobs() {
    write("gpt2.json", kGpt2WithDropout);
    write("resnet.json", kResNet);
    std::string text;
    for (int i = 0; i < 100; ++i) text += std::to_string(i * i) + " ";
    write("some text.txt", text);
  }

  Words language(const std::string& out, const std::string& flags) const {
    return Words{"train", "--model",  *this / "gpt2.json", "--data", *this / "some text.txt",
                 "--out", *this / out} +
           words("--batch-size 5 --threads 1 " + flags);
  }
  Words images(const std::string& out, const std::string& flags) const {
    const std::string size = flags.find("--crops") == std::string::npos ? "--image-size 16 " : "";
    return Words{"train", "--model", *this / "resnet.json", "--out", *this / out} +
           words("--data synthetic --batch-size 6 --threads 1 " + size + flags);
  }
  Words resume(const std::string& out, const std::string& flags = "") const {
    return Words{"train", "--resume", "--out", *this / out} + words("--threads 1 " + flags);
  }

  /// A copy of a finished run, as if it had been killed just before its last checkpoint.
  void copy_unfinished(const std::string& run, const std::string& copy) const {
    fs::copy(*this / run, *this / copy, fs::copy_options::recursive);
    fs::remove_all(*this / copy / "model");
    fs::remove_all(checkpoint(*this / copy, static_cast<int64_t>(metric(*this / run, "step").back())));
  }
};

/// A run in the background.
class Running {
 public:
  Running(const Words& arguments, Path run, int mpi_ranks = 0) : run_(std::move(run)) {
    const Words recording{"sh", "-c", R"(echo $$ $PPID >"$0/${PMIX_RANK:-0}"; exec "$@")", pids_.path(),
                          "tools/sherd"};
    result_ = std::async(std::launch::async, run_process, recording + arguments, mpi_ranks);
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;

  /// Waits until the metrics have so many lines.
  void await_step(int64_t step, std::chrono::microseconds pause = 200us) const {
    await(
        [&] {
          if (!fs::exists(run_ / "metrics.jsonl")) return false;
          std::stringstream text;
          text << std::ifstream(run_ / "metrics.jsonl").rdbuf();
          return std::ranges::count(text.view(), '\n') >= step;
        },
        pause);
  }
  pid_t process_of(int rank) const { return ids_of(rank).first; }
  void signal_rank(int rank, int signal) const { kill(process_of(rank), signal); }
  void signal_mpirun(int signal) const { kill(ids_of(0).second, signal); }
  Finished finish() { return result_.get(); }

 private:
  void await(const std::function<bool()>& holds, std::chrono::microseconds pause = 200us) const {
    while (!holds()) {
      if (result_.wait_for(pause) == std::future_status::ready)
        FAIL("the run has ended: " + result_.get().err);
    }
  }

  std::pair<pid_t, pid_t> ids_of(int rank) const {
    std::pair<pid_t, pid_t> ids;
    await([&] {
      return static_cast<bool>(std::ifstream(pids_ / std::to_string(rank)) >> ids.first >> ids.second);
    });
    return ids;
  }

  Path run_;
  TempFolder pids_;
  std::shared_future<Finished> result_;
};

inline std::string endless(const std::string& flags = "") {
  return "--steps 1000000 --schedule constant --warmup-steps 3 --precision fp32 " + flags;
}

}  // namespace sherd::test
