#pragma once

#include <memory>

#include "runtime/deadline.h"
#include "runtime/transport.h"

namespace sherd {

/// This process's place among those that an MPI launcher started.
class MpiWorld {
 public:
  /// Starts MPI on first use, and ends it when the process exits. Null without a launcher, because starting
  /// MPI takes over a second.
  static MpiWorld* join();
  /// Bounds a blocking call of MPI's by the time-out, or by half a minute if that is more.
  static Deadline deadline_for(std::string_view activity);
  static void set_timeout(double seconds);

  MpiWorld(const MpiWorld&) = delete;
  MpiWorld& operator=(const MpiWorld&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  int rank_on_host() const { return rank_on_host_; }
  int ranks_on_host() const { return ranks_on_host_; }
  /// Throws unless the ranks on each host are consecutive.
  void require_consecutive() const;
  /// The cores that this process may use, each divided among the ranks that may use it too.
  int share_of_cores() const { return share_of_cores_; }

  /// A transport over all ranks: through a shared window if that is allowed, all ranks are on one host and
  /// the host has room for it, and through messages otherwise. Collective.
  std::unique_ptr<Transport> connect(bool allow_shared_window);
  bool has_connected() const { return has_connected_; }

  /// Ends every process of the job.
  [[noreturn]] static void abort(int status);

 private:
  MpiWorld();
  ~MpiWorld();

  bool has_connected_ = false;
  int rank_ = 0;
  int size_ = 1;
  int rank_on_host_ = 0;
  int ranks_on_host_ = 1;
  bool is_host_consecutive_ = true;
  int share_of_cores_ = 1;
};

}  // namespace sherd
