#include "runtime/launch.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <thread>

#include "runtime/mpi_world.h"
#include "runtime/printable.h"
#include "runtime/thread_transport.h"

namespace sherd {
namespace {

constexpr double kSecondsForStalledThreads = 5;

/// Once `launch` has returned, the other processes no longer hear of this one's errors.
std::atomic<bool> has_launch_returned = false;

struct Outcome {
  /// What the ranks agreed to end with.
  std::exception_ptr error;
  /// Whether that is the very exception that this rank's code threw.
  bool is_own = false;
};

Outcome run_rank(const RankOptions& options, std::unique_ptr<Transport> transport,
                 const std::function<void(Rank&)>& body) {
  std::optional<Rank> rank;
  std::exception_ptr thrown;
  try {
    body(rank.emplace(options, std::move(transport)));
    rank->synchronize();
    rank->communicator().barrier("the end of the job");
    return {};
  } catch (...) {
    thrown = std::current_exception();
  }
  if (!rank) return {thrown};  // ranks that cannot start have agreed on why
  const bool was_told = rank->communicator().has_failed();
  const std::exception_ptr agreed = rank->communicator().abandon(thrown);
  return {agreed, !was_told && agreed == thrown};
}

Outcome simulate(int ranks, const RankOptions& options, const std::function<void(Rank&)>& body) {
  std::vector<std::unique_ptr<Transport>> transports = make_thread_transports(ranks);
  std::vector<Outcome> outcomes(ranks);
  std::once_flag first_timeout;
  std::optional<Deadline> deadline;
  const auto run = [&](int rank) {
    outcomes[rank] = run_rank(options, std::move(transports[rank]), body);
    try {
      if (outcomes[rank].error) std::rethrow_exception(outcomes[rank].error);
    } catch (const TimeoutError& error) {
      // A thread that never comes back can be ended only with its process.
      std::call_once(first_timeout, [&] { deadline.emplace(kSecondsForStalledThreads, error.what()); });
    } catch (...) {
      return;  // it is rethrown once all have ended
    }
  };
  {
    std::vector<std::jthread> others;
    for (int rank = 1; rank < ranks; ++rank) others.emplace_back(run, rank);
    run(0);
  }
  const auto origin = std::ranges::find_if(outcomes, &Outcome::is_own);
  return origin != outcomes.end() ? *origin : outcomes.front();
}

int simulated_ranks_in(std::span<const char* const> arguments) {
  constexpr std::string_view kFlag = "--simulate-ranks";
  const auto flag =
      std::ranges::find_if(arguments, [&](std::string_view word) { return word.starts_with(kFlag); });
  if (flag == arguments.end()) return 0;
  std::string_view text = *flag + kFlag.size();
  if (text.starts_with('=')) {
    text.remove_prefix(1);
  } else if (text.empty() && flag + 1 != arguments.end()) {
    text = flag[1];
  }
  int ranks = 0;
  const bool is_number = std::from_chars(text.begin(), text.end(), ranks).ptr == text.end();
  require<InputError>(is_number && ranks > 0, "--simulate-ranks needs a positive number, not {:?}", text);
  return ranks;
}

/// Tasks that MPI has not joined would each train alone, and all write to one folder.
void refuse_unjoined_tasks() {
  const auto count_in = [](const char* variable) {
    const char* const text = std::getenv(variable);
    return text != nullptr ? std::strtol(text, nullptr, 10) : 0;
  };
  // mpirun may itself go through srun, and `srun --pty` gives a shell to just one task.
  if (count_in("OMPI_COMM_WORLD_SIZE") > 0 || count_in("SLURM_PTY_PORT") > 0) return;
  const int64_t tasks = count_in("SLURM_STEP_NUM_TASKS");
  require<InputError>(tasks <= 1,
                      "srun started {} tasks, but MPI has not joined them, so each would work alone: use "
                      "`srun --mpi=pmix`",
                      tasks);
  require<InputError>(count_in("PMI_SIZE") <= 1,
                      "another MPI's launcher started this job: use Open MPI's, as tools/env mpirun, or "
                      "`srun --mpi=pmix`");
  require<InputError>(count_in("LOCAL_WORLD_SIZE") <= 1,
                      "torchrun started this job, and each process would work alone: use tools/env mpirun");
}

/// An error before `launch`, such as an options file that one host lacks, must reach the ranks that had none.
void run_and_share_errors(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception&) {
    MpiWorld* const world = MpiWorld::join();
    if (world == nullptr || world->size() == 1 || world->has_connected()) throw;
    Trace trace;
    Communicator communicator(world->connect(false), trace, RankOptions().timeout_seconds, 1, std::nullopt);
    std::rethrow_exception(communicator.abandon(std::current_exception()));
  }
}

}  // namespace

void launch(const LaunchOptions& options, const std::function<void(Rank&)>& body) {
  has_launch_returned = false;
  MpiWorld::set_timeout(options.rank.timeout_seconds);
  MpiWorld* const world = MpiWorld::join();
  Outcome outcome;
  if (world != nullptr && world->size() > 1) {
    require<InputError>(options.simulated_ranks == 0,
                        "--simulate-ranks cannot be used with the {} ranks that mpirun started",
                        world->size());
    RankOptions rank = options.rank;
    if (rank.threads == 0) rank.threads = world->share_of_cores();
    outcome = run_rank(rank, world->connect(options.shared_window), body);
  } else {
    refuse_unjoined_tasks();
    outcome = simulate(std::max(1, options.simulated_ranks), options.rank, body);
  }
  if (outcome.error) std::rethrow_exception(outcome.error);
  has_launch_returned = true;
}

int run_program(const std::function<void()>& body) {
  std::signal(SIGXFSZ, SIG_IGN);  // a write past `ulimit -f` then fails like one to a full disk
  try {
    // `bazel run` starts a program in a folder of Bazel's, but the user's paths are relative to theirs.
    if (const char* const folder = std::getenv("BUILD_WORKING_DIRECTORY"))
      std::filesystem::current_path(folder);
    run_and_share_errors(body);
    return 0;
  } catch (const TimeoutError& error) {
    const bool is_mpi = MpiWorld::join() != nullptr;
    // The rank that prints then ends all, so this one goes on only if that one fails too.
    if (is_mpi && error.defers_to_another_rank) std::this_thread::sleep_for(std::chrono::seconds(5));
    print_error(error.what());
    if (is_mpi) MpiWorld::abort(1);
    return 1;
  } catch (const std::exception& error) {
    if (is_lead_process() || has_launch_returned) print_error(message_of(error));
    return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
  }
}

int launch(int argc, const char* const* argv, const std::function<void(Rank&)>& body) {
  return run_program([&] { launch({.simulated_ranks = simulated_ranks_in({argv, argv + argc})}, body); });
}

int ranks_on_host(const Rank& rank) {
  const MpiWorld* const world = MpiWorld::join();
  if (world == nullptr || world->size() == 1) return rank.world_size();
  world->require_consecutive();
  return world->ranks_on_host();
}

bool is_lead_process() {
  const MpiWorld* const world = MpiWorld::join();
  return world == nullptr || world->rank() == 0;
}

}  // namespace sherd
