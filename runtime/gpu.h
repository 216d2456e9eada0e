#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "runtime/queue.h"
#include "runtime/tensor.h"
#include "runtime/transport.h"

// What the runtime asks of a GPU back end. runtime/cuda/ is the one there is.
namespace sherd {

enum class Device : uint8_t {
  /// A GPU if sherd was built for one and the machine has any, and otherwise the CPU.
  automatic,
  cpu,
  cuda,
};

class GpuQueue : public Queue {
 public:
  /// Makes all later work wait for the event, without blocking the host.
  virtual void follow(const Event& event) = 0;
  /// Whether later work waits for it already.
  virtual bool follows(const Event& event) const = 0;
  /// Blocks until the GPU has run this queue dry. A failure is left for the next wait to report.
  virtual void finish() noexcept = 0;
  /// Between any two places on GPUs of this process.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) noexcept = 0;
};

/// Collectives straight between the GPUs of the ranks. Each launches onto `queue`, as a part of its work.
class GpuLink {
 public:
  virtual ~GpuLink() = default;

  virtual void all_gather(GpuQueue& queue, Groups groups, const Tensor& whole) = 0;
  /// `block` has the dtype of `whole`, and may be this rank's block of it.
  virtual void reduce_scatter(GpuQueue& queue, Groups groups, const Tensor& whole, const Tensor& block) = 0;
  virtual void broadcast(GpuQueue& queue, Groups groups, const Tensor& tensor, int source) = 0;
};

/// Recorded work, on the addresses that it had.
class GpuGraph {
 public:
  virtual ~GpuGraph() = default;

  /// Queues it after all earlier work and before all later work, with `rekey(key)` replacing each random key
  /// that was recorded.
  virtual void launch(const std::function<uint64_t(uint64_t)>& rekey) = 0;
};

/// One rank's hold on a GPU. Uploads, downloads and fills are work of the compute queue.
class Gpu {
 public:
  enum class Lane : uint8_t { compute, gather, reduce };
  /// Returns every rank's bytes, in rank order.
  using Exchange = std::function<std::vector<std::byte>(const std::vector<std::byte>& mine)>;

  virtual ~Gpu() = default;

  virtual std::string name() const = 0;
  virtual int64_t total_bytes() const = 0;
  virtual GpuQueue& queue(Lane lane) = 0;
  /// Waits for all queues.
  virtual void synchronize() = 0;

  /// Null if there is no room.
  virtual std::byte* reserve(int64_t bytes, Place place) = 0;
  /// Waits for the whole GPU.
  virtual void unreserve(std::byte* memory, Place place) noexcept = 0;
  virtual void fill(std::byte* memory, int value, int64_t bytes) = 0;
  virtual void upload(std::byte* to, int64_t bytes, const Tensor::Source& source) = 0;
  /// Blocks.
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;
  /// Does not block. The returned function does, and must not outlive the GPU.
  virtual std::function<std::vector<std::byte>()> start_download(const std::byte* from, int64_t bytes) = 0;

  /// Null if the ranks are threads that share GPUs, and so can read each other's memory.
  virtual std::unique_ptr<GpuLink> connect(int rank, double timeout_seconds, Exchange exchange) = 0;
  /// Records what `work` pushes onto the queues, and runs none of it.
  virtual std::unique_ptr<GpuGraph> capture(const std::function<void()>& work) = 0;
  virtual bool can_capture() const = 0;
  virtual bool is_capturing() const = 0;

  /// Names the work between them for a profiler.
  virtual void begin_range(const std::string& name) = 0;
  virtual void end_range() = 0;
  /// Records when the GPU reaches the current end of `queue`. Returns an index into `take_timestamps()`.
  virtual size_t record_timestamp(GpuQueue& queue) = 0;
  /// Waits for the timestamps recorded since the last call, and returns them in Unix seconds.
  virtual std::vector<double> take_timestamps() = 0;
};

struct GpuRequest {
  /// Otherwise a machine that has no GPU gives null.
  bool is_required = false;
  bool deterministic = true;
  int rank_on_host = 0;
  int ranks_on_host = 1;
  bool ranks_are_threads = false;
};

/// Null itself in a program without the CUDA back end. The linker makes that choice, so that all other code
/// is compiled once for both.
[[gnu::weak]] std::shared_ptr<Gpu> open_cuda_gpu(const GpuRequest& request);

}  // namespace sherd
