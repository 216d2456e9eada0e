#include "runtime/cuda/queue.h"

#include <algorithm>

namespace sherd::cuda {
namespace {

/// A wait for a position older than these falls on a later mark, which is safe.
constexpr size_t kMostMarks = 64;

}  // namespace

Queue::Queue(std::shared_ptr<Context> context, Gpu::Lane lane) : context_(std::move(context)), lane_(lane) {
  int low = 0, high = 0;
  check(cudaDeviceGetStreamPriorityRange(&low, &high));
  // Collectives take few multiprocessors, and other ranks wait for them.
  cudaStream_t stream = nullptr;
  check(
      cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, lane == Gpu::Lane::compute ? low : high));
  stream_.reset(stream);
}

void Queue::advance() {
  ++queued_;
  // Compute often waits for one collective after the next has been queued.
  if (lane_ != Gpu::Lane::compute) mark();
}

void Queue::push(std::vector<Event> after, std::function<void()> work) {
  for (const Event& event : after) follow(event);
  work();
  advance();
}

void Queue::follow(const Event& event) {
  if (follows(event)) return;
  const Mark& mark = static_cast<Queue&>(*event.timeline).mark_at(event.position);
  check(cudaStreamWaitEvent(stream(), mark.event.get(), 0));
  followed_[event.timeline] = mark.position;
  ++queued_;  // whoever follows this queue from now on is behind the event too
}

bool Queue::follows(const Event& event) const {
  const auto* const other = static_cast<const Queue*>(event.timeline.get());
  if (other == nullptr || other == this || event.position <= other->passed_) return true;
  const auto followed = followed_.find(event.timeline);
  return followed != followed_.end() && event.position <= followed->second;
}

void Queue::copy(std::byte* to, const std::byte* from, int64_t bytes) noexcept {
  cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream());
}

std::exception_ptr Queue::reach(uint64_t position) try {
  require(context_->recording == nullptr,
          "this step reads a tensor on the host, so it cannot be replayed as a graph");
  if (position > passed_) {
    const Mark& mark = mark_at(position);
    context_->monitor.wait_for(mark.event.get());
    passed_ = mark.position;
  }
  context_->monitor.throw_fault();
  return nullptr;
} catch (...) {
  return std::current_exception();
}

const Queue::Mark& Queue::mark_at(uint64_t position) {
  const auto known = std::ranges::lower_bound(marks_, position, {}, &Mark::position);
  if (known != marks_.end()) return *known;

  // A wait takes the event as it is at that moment, so an old one can be recorded again.
  cudaEvent_t event = nullptr;
  if (marks_.size() == kMostMarks) {
    event = marks_.front().event.release();
    marks_.pop_front();
  } else {
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  }
  marks_.push_back({decltype(Mark::event)(event), queued_});
  check(cudaEventRecord(event, stream()));
  return marks_.back();
}

}  // namespace sherd::cuda
