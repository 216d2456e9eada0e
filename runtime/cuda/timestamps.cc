#include "runtime/cuda/timestamps.h"

#include "runtime/trace.h"

namespace sherd::cuda {

size_t Timestamps::record(cudaStream_t stream) {
  if (recorded_count_ == events_.size()) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDefault));
    events_.emplace_back(event);
  }
  check(cudaEventRecord(events_[recorded_count_].get(), stream));
  return recorded_count_++;
}

std::vector<double> Timestamps::take(cudaStream_t stream) {
  // An idle stream reaches this event at once, which relates the device's clock to the host's.
  std::vector<double> times(record(stream));
  recorded_count_ = 0;
  cudaEvent_t reference = events_[times.size()].get();
  check(cudaEventSynchronize(reference));
  const double reference_time = unix_seconds();
  for (size_t i = 0; i < times.size(); ++i) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events_[i].get(), reference));
    times[i] = reference_time - milliseconds / 1e3;
  }
  return times;
}

}  // namespace sherd::cuda
