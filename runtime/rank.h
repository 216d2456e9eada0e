#pragma once

#include <memory>
#include <optional>

#include "runtime/allocator.h"
#include "runtime/communicator.h"
#include "runtime/random.h"
#include "runtime/stream.h"

namespace sherd {

struct RankOptions {
  /// CPU threads for kernels. Zero means this rank's share of the cores.
  int threads = 0;
  /// Decides initial weights, dropout masks and the order of data.
  uint64_t seed = 0;
  /// How long a rank waits for the others in one collective.
  double timeout_seconds = 1800;
  /// For tests: asynchronous streams with these delays, and NaNs in fresh and freed memory.
  std::optional<Delays> stress;
  Device device = Device::automatic;
  /// False lets a GPU's libraries use faster algorithms whose last bits differ from run to run.
  bool deterministic = true;
  /// For sanitizers on a GPU: see `Allocator::Options::exact`.
  bool exact_memory = false;
  /// Tensors have no elements, and read as zeros. Kernels and collectives do not run. All else does, so the
  /// rank's memory and traffic are those of a real one. With `Device::cuda` it acts as on a GPU, in any
  /// build.
  bool shapes_only = false;
};

/// One participant in a job, with its memory, streams, communicator and random state. While it lives, it is
/// the current rank of the thread that made it, and that thread's tensors and kernels use it.
class Rank {
 public:
  /// A job of one rank. For more, see `launch`.
  explicit Rank(const RankOptions& options = {});
  Rank(const RankOptions& options, std::unique_ptr<Transport> transport);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  static Rank& current();

  int index() const { return communicator_.rank(); }
  int world_size() const { return communicator_.size(); }
  int threads() const { return threads_; }
  /// The same on every rank.
  uint64_t seed() const { return seed_; }

  /// Null on the CPU.
  Gpu* gpu() const { return gpu_.get(); }
  Device device() const { return gpu_ ? Device::cuda : Device::cpu; }
  std::string device_name() const { return gpu_ ? gpu_->name() : "cpu"; }
  const std::shared_ptr<Allocator>& allocator(Place place = Place::device) {
    return place == Place::host ? host_allocator_ : allocator_;
  }
  Stream& stream() { return stream_; }
  Communicator& communicator() { return communicator_; }
  Trace& trace() { return trace_; }
  /// Keys for this rank's random ops, unlike any other rank's.
  KeySequence& keys() { return keys_; }

  /// Waits for all of this rank's streams.
  void synchronize();

 private:
  std::shared_ptr<Gpu> open_gpu(const RankOptions& options);
  std::shared_ptr<Gpu> open_idle_gpu(Device device);
  std::shared_ptr<Allocator> make_allocator(const RankOptions& options, Place place) const;
  Stream open_stream(const RankOptions& options) const;

  int threads_;
  uint64_t seed_;
  KeySequence keys_;
  bool are_threads_;
  Trace trace_;
  Communicator communicator_;
  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<Allocator> allocator_, host_allocator_;
  Stream stream_;
  Rank* outer_;
};

/// While one lives, the current rank's new tensors count as being for `use`.
class MemoryLabel {
 public:
  explicit MemoryLabel(MemoryUse use)
      : allocator_(*Rank::current().allocator()), outer_(allocator_.label_as(use)) {}
  MemoryLabel(const MemoryLabel&) = delete;
  MemoryLabel& operator=(const MemoryLabel&) = delete;
  ~MemoryLabel() { allocator_.label_as(outer_); }

 private:
  Allocator& allocator_;
  MemoryUse outer_;
};

/// The cores that this process may use, divided among `ranks`.
int share_of_cores(int ranks);

}  // namespace sherd
