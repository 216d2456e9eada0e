#pragma once

#include <deque>
#include <map>
#include <typeindex>

#include "runtime/cuda/monitor.h"
#include "runtime/cuda/recording.h"

namespace sherd::cuda {

/// What the queues of one rank share.
struct Context {
  /// The major number of the compute capability.
  int major = 0;
  int multiprocessors = 0;
  /// The most shared memory that one block can have.
  int64_t max_shared_bytes = 0;
  int64_t total_bytes = 0;
  bool deterministic = true;
  Monitor monitor;
  /// Set during a capture.
  Recording* recording = nullptr;
  /// Of destroyed graphs. Freeing them waits for the GPU, which never ends while a collective is stuck.
  std::vector<Recording> retired_recordings;
};

/// A CUDA stream. A position on it costs nothing until another queue or the host waits for it, and only then
/// gets a CUDA event.
class Queue final : public GpuQueue, public Timeline, public std::enable_shared_from_this<Queue> {
 public:
  Queue(std::shared_ptr<Context> context, Gpu::Lane lane);

  /// The runtime holds every queue by its base.
  static Queue& of(GpuQueue& queue) { return static_cast<Queue&>(queue); }

  cudaStream_t stream() const { return stream_.get(); }
  Context& context() const { return *context_; }

  /// This queue's one `Library`, such as a handle with its plans, made from the queue on first use.
  template <class Library>
  Library& library() {
    std::shared_ptr<void>& known = libraries_[typeid(Library)];
    if (!known) known = std::make_shared<Library>(*this);
    return *static_cast<Library*>(known.get());
  }

  /// Counts what was launched since the last call as one piece of work.
  void advance();
  /// Gives the present position its event now, so that waiting for it does not wait for later work too.
  void mark() { mark_at(queued_); }
  /// After a capture, which ran nothing, and whose events cannot be waited for.
  void forget_work() { passed_ = queued_; }

  void push(std::vector<Event> after, std::function<void()> work) override;
  Event record() override { return {shared_from_this(), queued_}; }
  void drain() override {}
  void follow(const Event& event) override;
  bool follows(const Event& event) const override;
  void finish() noexcept override { cudaStreamSynchronize(stream()); }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) noexcept override;
  std::exception_ptr reach(uint64_t position) override;

 private:
  struct Mark {
    Owned<cudaEvent_t, cudaEventDestroy> event;
    uint64_t position;
  };

  /// The earliest mark at or after `position`.
  const Mark& mark_at(uint64_t position);

  std::shared_ptr<Context> context_;
  Gpu::Lane lane_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::map<std::type_index, std::shared_ptr<void>> libraries_;
  std::deque<Mark> marks_;
  /// The latest position, and the latest that the host has seen finished.
  uint64_t queued_ = 0, passed_ = 0;
  /// The latest position of each other queue that this one has waited for.
  std::map<std::weak_ptr<Timeline>, uint64_t, std::owner_less<>> followed_;
};

}  // namespace sherd::cuda
