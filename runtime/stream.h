#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/gpu.h"

namespace sherd {

/// What a piece of work reads and writes. Absent tensors are ignored.
struct Access {
  std::vector<Tensor> reads;
  std::vector<Tensor> writes;
};

/// A queue of work that runs in order. Work also waits for whatever other streams do to its tensors, so no
/// caller has to remember an event. Once work has failed, nothing that depends on it runs.
class Stream {
 public:
  /// Without delays, work runs at once on the calling thread.
  Stream(int threads, std::optional<Delays> delays);
  Stream(const std::shared_ptr<Gpu>& gpu, Gpu::Lane lane);
  explicit Stream(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}

  /// What this stream's work launches onto. Null on the CPU.
  GpuQueue* gpu_queue() const { return gpu_queue_; }

  /// Queues `work()`. `access()` says what it touches, and is called only where that matters.
  template <class GetAccess, class Work>
  void enqueue(const GetAccess& access, Work&& work) {
    if (queue_) {
      defer(access(), std::forward<Work>(work));
    } else {
      work();
    }
  }

  /// The point after all the work queued so far.
  Event record() const { return queue_ ? queue_->record() : Event(); }
  /// Waits for the work queued so far, and rethrows its failure.
  void synchronize() const { record().wait(); }
  /// Waits until no work is left to call, whether or not it failed.
  void drain() const {
    if (queue_) queue_->drain();
  }

 private:
  void defer(const Access& access, std::function<void()> work);

  GpuQueue* gpu_queue_ = nullptr;
  std::shared_ptr<Queue> queue_;
};

}  // namespace sherd
