#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace sherd {

class Gpu;
class GpuQueue;

/// What one rank spends its time on. It records nothing until it is started. On a GPU, kernels and
/// collectives get their device times, and every span is also an NVTX range.
class Trace {
 public:
  enum class Kind : uint8_t { step, kernel, collective, wait };

  struct Description {
    std::string name, detail;
    /// The declared reads and writes of a kernel.
    int64_t bytes = 0;
  };

  struct Entry : Description {
    Kind kind;
    /// In Unix seconds.
    double begin = 0, end = 0;
    /// Not spent in the spans inside it.
    double own_seconds = 0;
    /// The implementation that a GPU kernel selected, such as "cuDNN". Empty if it has only one.
    std::string path;
    /// Set if the times are the device's: the indices of the first and the last timestamp.
    std::optional<std::pair<size_t, size_t>> timestamps;
  };

  /// Lasts for its scope.
  class Span {
   public:
    /// `describe()` returns a `Description`, and is called only while tracing.
    template <class Describe>
    Span(Trace& trace, Kind kind, const Describe& describe) {
      if (trace.thread_ != std::this_thread::get_id() || !trace.is_recording_) return;
      trace.open(kind, describe());
      trace_ = &trace;
    }
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() {
      if (trace_ != nullptr) trace_->close();
    }

    /// Calls `launch`. If `queue` is not null, the span's times are those of the work that `launch` adds to
    /// it.
    template <class Launch>
    void time_on_device(GpuQueue* queue, const Launch& launch) const {
      if (trace_ == nullptr || trace_->gpu_ == nullptr || queue == nullptr) return launch();
      const size_t begin = trace_->record_timestamp(*queue);
      launch();
      trace_->open_.back().timestamps = {begin, trace_->record_timestamp(*queue)};
    }

   private:
    Trace* trace_ = nullptr;
  };

  /// Records the calling thread. If `gpu` is null, all times are the host's.
  void start(Gpu* gpu);
  /// Records no more, and drops the spans that were not taken.
  void stop();
  /// Returns the spans that have ended since the last call. On a GPU, it waits for their work.
  std::vector<Entry> take();
  /// Adds `path` to the `Entry::path` of the innermost open span, if there is one.
  void record_path(std::string_view path);

 private:
  void open(Kind kind, Description description);
  void close();
  size_t record_timestamp(GpuQueue& queue);

  std::thread::id thread_;
  /// Apart from `thread_`, which streams' threads may be reading when the trace stops.
  bool is_recording_ = false;
  Gpu* gpu_ = nullptr;
  std::vector<Entry> open_, closed_;
};

double unix_seconds();

}  // namespace sherd
