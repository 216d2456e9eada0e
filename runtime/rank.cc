#include "runtime/rank.h"

#include <omp.h>

#include <mutex>
#include <utility>

#include "runtime/mpi_world.h"
#include "runtime/shapes_only.h"
#include "runtime/thread_transport.h"

namespace sherd {
namespace {

thread_local Rank* current_rank = nullptr;

/// Gives each stream of each rank its own sequence of delays.
std::optional<Delays> delays_for(std::optional<Delays> delays, uint64_t rank_key, std::string_view stream) {
  if (delays) delays->seed = derive_key(derive_key(delays->seed, rank_key), stream);
  return delays;
}

}  // namespace

Rank::Rank(const RankOptions& options) : Rank(options, std::move(make_thread_transports(1).front())) {}

Rank::Rank(const RankOptions& options, std::unique_ptr<Transport> transport)
    : threads_(options.threads > 0 ? options.threads : share_of_cores(transport->size)),
      seed_(options.seed),
      keys_{.root = derive_key(derive_key(seed_, "ops"), transport->rank)},
      are_threads_(transport->joins_threads()),
      communicator_(std::move(transport), trace_, options.timeout_seconds, threads_,
                    delays_for(options.stress, keys_.root, "collectives")),
      gpu_(options.shapes_only ? open_idle_gpu(options.device) : open_gpu(options)),
      allocator_(make_allocator(options, Place::device)),
      host_allocator_(gpu_ ? make_allocator(options, Place::host) : allocator_),
      stream_(open_stream(options)),
      outer_(std::exchange(current_rank, this)) {}

std::shared_ptr<Gpu> Rank::open_gpu(const RankOptions& options) try {
  require<InputError>(options.device != Device::cuda || open_cuda_gpu != nullptr,
                      "--device cuda: this build of sherd has only the CPU back end. Build it with "
                      "--config=cuda");
  std::shared_ptr<Gpu> gpu;
  if (options.device != Device::cpu && open_cuda_gpu != nullptr) {
    const MpiWorld* const world = are_threads_ ? nullptr : MpiWorld::join();
    gpu = open_cuda_gpu({.is_required = options.device == Device::cuda,
                         .deterministic = options.deterministic,
                         .rank_on_host = world ? world->rank_on_host() : index(),
                         .ranks_on_host = world ? world->ranks_on_host() : world_size(),
                         .ranks_are_threads = are_threads_});
  }
  communicator_.barrier(gpu ? "starting on a GPU" : "starting on the CPU");
  if (gpu) communicator_.move_to(gpu);
  return gpu;
} catch (...) {
  std::rethrow_exception(communicator_.abandon(std::current_exception()));
}

std::shared_ptr<Gpu> Rank::open_idle_gpu(Device device) {
  if (device != Device::cuda) {
    communicator_.move_to_shapes();
    return nullptr;
  }
  std::shared_ptr<Gpu> gpu = make_idle_gpu();
  communicator_.move_to(gpu);
  return gpu;
}

std::shared_ptr<Allocator> Rank::make_allocator(const RankOptions& options, Place place) const {
  return std::make_shared<Allocator>(Allocator::Options{.poison = options.stress && !options.shapes_only,
                                                        .exact = gpu_ && options.exact_memory,
                                                        .shapes_only = options.shapes_only,
                                                        .gpu = gpu_,
                                                        .place = place});
}

Stream Rank::open_stream(const RankOptions& options) const {
  if (gpu_) return {gpu_, Gpu::Lane::compute};
  if (options.shapes_only) return Stream(make_idle_queue());
  return {threads_, delays_for(options.stress, keys_.root, "compute")};
}

Rank::~Rank() {
  current_rank = outer_;
  if (outer_ != nullptr) omp_set_num_threads(outer_->threads_);
}

Rank& Rank::current() {
  require(current_rank != nullptr, "this thread has no rank: use sherd::launch, or make a sherd::Rank first");
  return *current_rank;
}

void Rank::synchronize() {
  stream_.synchronize();
  communicator_.synchronize();
}

int share_of_cores(int ranks) {
  static std::mutex mutex;  // libgomp counts them in one buffer for all threads
  const std::scoped_lock lock(mutex);
  return std::max(1, omp_get_num_procs() / ranks);
}

}  // namespace sherd
