#include <omp.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/queue.h"
#include "runtime/random.h"

namespace sherd {
namespace {

class Progress final : public Timeline {
 public:
  void advance(const std::exception_ptr& failure) {
    const std::scoped_lock lock(mutex_);
    ++finished_;
    failure_ = failure;  // a stream that has failed goes on reporting that failure
    if (!failure) ++succeeded_;
    advanced_.notify_all();
  }

  std::exception_ptr reach(uint64_t position) override {
    std::unique_lock lock(mutex_);
    advanced_.wait(lock, [&] { return finished_ >= position; });
    return position > succeeded_ ? failure_ : nullptr;
  }

 private:
  std::mutex mutex_;
  std::condition_variable advanced_;
  uint64_t finished_ = 0;
  uint64_t succeeded_ = 0;
  std::exception_ptr failure_;
};

class DelayedQueue final : public Queue {
 public:
  DelayedQueue(int threads, Delays delays)
      : delays_(delays), thread_([this, threads](const std::stop_token& stop) { serve(stop, threads); }) {}

  void push(std::vector<Event> after, std::function<void()> work) override {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back({std::move(after), std::move(work)});
    ++queued_;
    arrived_.notify_one();
  }

  Event record() override { return {progress_, queued_}; }
  void drain() override { progress_->reach(queued_); }

 private:
  struct Task {
    std::vector<Event> after;
    std::function<void()> work;
  };

  void serve(const std::stop_token& stop, int threads) {
    omp_set_num_threads(threads);
    std::exception_ptr failure;
    for (uint64_t count = 0; std::optional<Task> task = pop(stop); ++count) {
      try {
        if (!failure) run(*task, count);
      } catch (...) {
        failure = std::current_exception();
      }
      task.reset();  // whoever waits for this task finds its tensors released
      progress_->advance(failure);
    }
  }

  /// Empty once the queue is being destroyed and has no work left.
  std::optional<Task> pop(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait(lock, stop, [&] { return !tasks_.empty(); })) return std::nullopt;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void run(const Task& task, uint64_t count) const {
    for (const Event& event : task.after) event.wait();
    // Most tasks run at once, so that streams overtake each other in bursts.
    const uint64_t draw = derive_key(delays_.seed, count);
    if (draw % 8 == 0)
      std::this_thread::sleep_for(
          std::chrono::microseconds((draw >> 8) % (delays_.longest_microseconds + 1)));
    task.work();
  }

  const Delays delays_;
  const std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  uint64_t queued_ = 0;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Task> tasks_;
  std::jthread thread_;
};

}  // namespace

std::shared_ptr<Queue> make_delayed_queue(int threads, Delays delays) {
  return std::make_shared<DelayedQueue>(threads, delays);
}

}  // namespace sherd
