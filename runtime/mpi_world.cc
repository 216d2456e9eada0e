#include "runtime/mpi_world.h"

#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "runtime/mpi_transports.h"

namespace sherd {
namespace {

/// MPI belongs to the process, and starts before any rank has its options.
std::atomic<double> timeout_seconds = 1800;

int share_cores(MPI_Comm host) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::array<int, CPU_SETSIZE> users{};
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &allowed) ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, host);

  double share = 1e-6;  // so that thirds add up to a whole
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) share += 1.0 / users[core];
  }
  return std::max(1, static_cast<int>(share));
}

}  // namespace

MpiWorld* MpiWorld::join() {
  if (std::getenv("PMIX_RANK") == nullptr) return nullptr;
  static MpiWorld world;
  return &world;
}

void MpiWorld::set_timeout(double seconds) { timeout_seconds = seconds; }

Deadline MpiWorld::deadline_for(std::string_view activity) {
  const double seconds = std::max(timeout_seconds.load(), 30.0);
  return {seconds,
          fmt::format("gave up waiting for the other ranks after {} s, while {}", seconds, activity)};
}

MpiWorld::MpiWorld() {
  const Deadline deadline = deadline_for("starting MPI");
  // The only kind of window that is used. Others print errors when they are asked.
  setenv("OMPI_MCA_osc", "sm", /*overwrite=*/0);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &rank_on_host_);
  MPI_Comm_size(host, &ranks_on_host_);
  int first = rank_, last = rank_;
  MPI_Bcast(&first, 1, MPI_INT, 0, host);
  MPI_Bcast(&last, 1, MPI_INT, ranks_on_host_ - 1, host);
  is_host_consecutive_ = last - first + 1 == ranks_on_host_;
  share_of_cores_ = share_cores(host);
  MPI_Comm_free(&host);
}

MpiWorld::~MpiWorld() {
  const Deadline deadline = deadline_for("ending MPI");
  MPI_Finalize();
}

void MpiWorld::require_consecutive() const {
  require<InputError>(
      is_host_consecutive_,
      "hybrid sharding needs the ranks of each host to be consecutive: map them by slot, not by node");
}

std::unique_ptr<Transport> MpiWorld::connect(bool allow_shared_window) {
  const Deadline deadline = deadline_for("connecting");
  has_connected_ = true;
  int use_window = allow_shared_window && ranks_on_host_ == size_ && has_room_for_window(size_) ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &use_window, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  return use_window != 0 ? make_window_transport(rank_, size_) : make_message_transport(rank_, size_);
}

void MpiWorld::abort(int status) {
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

}  // namespace sherd
