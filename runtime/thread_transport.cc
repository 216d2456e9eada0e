#include "runtime/thread_transport.h"

#include <barrier>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <numeric>

#include "runtime/deadline.h"

namespace sherd {
namespace {

/// Where the threads meet. Each reads the others' memory in place, between arriving and leaving.
class Meeting {
 public:
  explicit Meeting(int size) : offers(size), leaving_(size) { expect_all(); }

  bool arrive(int rank, std::chrono::duration<double> timeout) {
    std::unique_lock lock(mutex_);
    if (abandoned_) return false;
    const uint64_t round = round_;
    std::erase(absent_, rank);
    if (absent_.empty()) {
      expect_all();
      ++round_;
    } else if (changed_.wait_for(lock, timeout, [&] { return round_ != round || abandoned_; })) {
      return round_ != round;
    } else {
      abandoned_ = true;
    }
    changed_.notify_all();
    return round_ != round;
  }

  void leave() { leaving_.arrive_and_wait(); }
  /// It no longer changes once the meeting has been abandoned.
  const std::vector<int>& absent() const { return absent_; }

  std::vector<const std::byte*> offers;

 private:
  void expect_all() {
    absent_.resize(offers.size());
    std::iota(absent_.begin(), absent_.end(), 0);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<int> absent_;
  uint64_t round_ = 0;
  bool abandoned_ = false;
  std::barrier<> leaving_;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(int rank_index, std::shared_ptr<Meeting> meeting)
      : Transport(rank_index, static_cast<int>(meeting->offers.size())), meeting_(std::move(meeting)) {}

  bool joins_threads() const override { return true; }
  int64_t capacity(int64_t /*stride*/) const override { return int64_t{1} << 60; }

  bool exchange(const Offer& offer, double timeout_seconds,
                const std::function<void(Parts)>& receive) override {
    meeting_->offers[rank] = offer.data;
    if (!meeting_->arrive(rank, bounded_wait(timeout_seconds))) return false;
    const Groups groups = offer.groups;
    std::vector<const std::byte*> parts(groups.size);
    for (int peer = 0; peer < groups.size; ++peer) {
      parts[peer] = meeting_->offers[groups.member(rank, peer)] + groups.index_of(rank) * offer.stride;
    }
    receive(parts);
    meeting_->leave();
    return true;
  }

  std::vector<int> find_absent() override { return meeting_->absent(); }

 private:
  std::shared_ptr<Meeting> meeting_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> make_thread_transports(int size) {
  const auto meeting = std::make_shared<Meeting>(size);
  std::vector<std::unique_ptr<Transport>> transports(size);
  for (int rank = 0; rank < size; ++rank) transports[rank] = std::make_unique<ThreadTransport>(rank, meeting);
  return transports;
}

}  // namespace sherd
