#include "runtime/roll_call.h"

#include <mpi.h>

#include <chrono>
#include <numeric>
#include <optional>
#include <thread>

namespace sherd {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// The largest tag that every MPI has, out of the way of a program's own messages.
constexpr int kTag = 32767;

std::optional<int> next_caller() {
  int has_called = 0;
  MPI_Status status;
  MPI_Iprobe(MPI_ANY_SOURCE, kTag, MPI_COMM_WORLD, &has_called, &status);
  return has_called != 0 ? std::optional(status.MPI_SOURCE) : std::nullopt;
}

}  // namespace

bool has_roll_call_begun() { return next_caller().has_value(); }

std::vector<int> call_roll(int rank, int size) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);  // some ranks may be dead
  std::vector<int> absent(size);
  std::iota(absent.begin(), absent.end(), 0);
  std::erase(absent, rank);
  for (const int peer : absent) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(nullptr, 0, MPI_BYTE, peer, kTag, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
  }
  // Listening on after the last answer also lets this rank's own messages out.
  for (Clock::time_point heard = Clock::now(); Clock::now() - heard < 1s;) {
    if (const std::optional<int> caller = next_caller()) {
      MPI_Recv(nullptr, 0, MPI_BYTE, *caller, kTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      std::erase(absent, *caller);
      heard = Clock::now();
    } else {
      std::this_thread::sleep_for(1ms);
    }
  }
  return absent;
}

}  // namespace sherd
