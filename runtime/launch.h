#pragma once

#include <functional>

#include "runtime/rank.h"

namespace sherd {

struct LaunchOptions {
  /// Run this many ranks as threads. Zero means one rank for each process that mpirun started, or just one.
  int simulated_ranks = 0;
  /// Let MPI ranks on one host exchange data through shared memory.
  bool shared_window = true;
  RankOptions rank;
};

/// Runs `body` on every rank. If it throws on one, the others stop at their next collective, and every
/// process rethrows that error. A simulated rank that stays away for long after a time-out ends the process.
void launch(const LaunchOptions& options, const std::function<void(Rank&)>& body);

/// Runs a program's `body`, and returns its exit status: 0, 2 after an `InputError`, or 1 after any other.
/// The error is printed once, however many processes share it. After `launch` has returned they share none,
/// so each prints its own.
int run_program(const std::function<void()>& body);

/// A whole `main`: `launch` inside `run_program`. Understands `--simulate-ranks N`, and ignores other flags.
int launch(int argc, const char* const* argv, const std::function<void(Rank&)>& body);

/// How many ranks of the job share this host.
int ranks_on_host(const Rank& rank);

/// Whether this is the one process that should print.
bool is_lead_process();

}  // namespace sherd
