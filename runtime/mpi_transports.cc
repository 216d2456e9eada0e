#include "runtime/mpi_transports.h"

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <map>
#include <thread>
#include <vector>

#include "runtime/arithmetic.h"
#include "runtime/mpi_world.h"
#include "runtime/roll_call.h"

namespace sherd {
namespace {

constexpr int64_t kCacheLine = 64;

/// The whole cache lines that each of `parts` gets of `bytes`.
int64_t share_of(int64_t bytes, int parts) {
  return std::max(kCacheLine, bytes / parts / kCacheLine * kCacheLine);
}

/// Yields, because ranks may outnumber cores, and sleeps once the wait is long.
bool poll(double timeout_seconds, const std::function<bool()>& done) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout_seconds * 1s) return false;
    if (waited > 100ms) {
      if (has_roll_call_begun()) return false;
      std::this_thread::sleep_for(100us);
    } else {
      std::this_thread::yield();
    }
  }
  return true;
}

class MessageTransport final : public Transport {
 public:
  MessageTransport(int rank_index, int rank_count)
      : Transport(rank_index, rank_count),
        piece_bytes_(share_of(kStagingBytes, size)),
        outbox_(piece_bytes_ * size),
        inbox_(piece_bytes_ * size) {}

  int64_t capacity(int64_t /*stride*/) const override { return piece_bytes_; }
  std::vector<int> find_absent() override { return call_roll(rank, size); }

  bool exchange(const Offer& offer, double timeout_seconds,
                const std::function<void(Parts)>& receive) override {
    MPI_Request request = start(offer);
    const bool arrived = poll(timeout_seconds, [&] {
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      return done != 0;
    });
    if (!arrived) return false;
    std::vector<const std::byte*> parts(offer.groups.size);
    for (int peer = 0; peer < offer.groups.size; ++peer) parts[peer] = inbox_.data() + peer * offer.bytes;
    receive(parts);
    return true;
  }

 private:
  static constexpr int64_t kStagingBytes = int64_t{4} << 20;

  /// Splitting blocks, but all ranks have just agreed on this exchange's tag, so all are here.
  MPI_Comm communicator_of(Groups groups) {
    if (groups.size == size) return MPI_COMM_WORLD;
    const auto [entry, is_new] = splits_.try_emplace(groups);
    if (!is_new) return entry->second;
    const Deadline deadline = MpiWorld::deadline_for("forming groups");
    MPI_Comm_split(MPI_COMM_WORLD, groups.member(rank, 0), rank, &entry->second);
    return entry->second;
  }

  MPI_Request start(const Offer& offer) {
    MPI_Comm group = communicator_of(offer.groups);
    MPI_Request request = MPI_REQUEST_NULL;
    const int count = static_cast<int>(offer.bytes);
    if (offer.source != Offer::kEveryRank) {
      std::byte* const slot = inbox_.data() + offer.source * offer.bytes;
      if (offer.source == offer.groups.index_of(rank)) std::memcpy(slot, offer.data, offer.bytes);
      MPI_Ibcast(slot, count, MPI_BYTE, offer.source, group, &request);
    } else if (offer.stride == 0) {
      MPI_Iallgather(offer.data, count, MPI_BYTE, inbox_.data(), count, MPI_BYTE, group, &request);
    } else {
      for (int peer = 0; peer < offer.groups.size; ++peer) {
        std::memcpy(outbox_.data() + peer * offer.bytes, offer.data + peer * offer.stride, offer.bytes);
      }
      MPI_Ialltoall(outbox_.data(), count, MPI_BYTE, inbox_.data(), count, MPI_BYTE, group, &request);
    }
    return request;
  }

  std::map<Groups, MPI_Comm> splits_;
  int64_t piece_bytes_;
  std::vector<std::byte> outbox_;
  std::vector<std::byte> inbox_;
};

/// One rank's part of the window. Rounds alternate between two slots: a rank can get at most one round ahead
/// of another, so it never overwrites a slot that is still being read, and a round needs only one wait.
struct Mailbox {
  static constexpr int64_t kSlotBytes = int64_t{256} << 10;  // stays in cache from writer to reader

  alignas(kCacheLine) std::atomic<uint64_t> rounds_posted{0};
  alignas(kCacheLine) std::array<std::array<std::byte, kSlotBytes>, 2> slots;
};

class WindowTransport final : public Transport {
 public:
  WindowTransport(int rank_index, int rank_count) : Transport(rank_index, rank_count) {
    void* base = nullptr;
    MPI_Win_allocate_shared(sizeof(Mailbox) + kCacheLine, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                            static_cast<void*>(&base), &window_);
    for (int peer = 0; peer < size; ++peer) {
      MPI_Aint bytes = 0;
      int unit = 0;
      MPI_Win_shared_query(window_, peer, &bytes, &unit, static_cast<void*>(&base));
      auto space = static_cast<size_t>(bytes);
      mailboxes_.push_back(static_cast<Mailbox*>(std::align(kCacheLine, sizeof(Mailbox), base, space)));
    }
    new (mailboxes_[rank]) Mailbox;
    MPI_Barrier(MPI_COMM_WORLD);
  }

  ~WindowTransport() override {
    const Deadline deadline = MpiWorld::deadline_for("ending the job");
    if (!timed_out_) MPI_Win_free(&window_);  // it would wait for the missing rank
  }

  std::vector<int> find_absent() override { return call_roll(rank, size); }

  int64_t capacity(int64_t stride) const override {
    return share_of(Mailbox::kSlotBytes, stride == 0 ? 1 : size);
  }

  bool exchange(const Offer& offer, double timeout_seconds,
                const std::function<void(Parts)>& receive) override {
    const uint64_t round = ++rounds_;
    const Groups groups = offer.groups;
    const int me = groups.index_of(rank);
    const auto slot = [&](int from, int to) {
      return mailboxes_[groups.member(rank, from)]->slots[round % 2].data() +
             (offer.stride == 0 ? 0 : to * offer.bytes);
    };
    if (offer.stride != 0) {
      for (int peer = 0; peer < groups.size; ++peer) {
        if (peer != me) std::memcpy(slot(me, peer), offer.data + peer * offer.stride, offer.bytes);
      }
    } else if (offer.source == Offer::kEveryRank || offer.source == me) {
      std::memcpy(slot(me, 0), offer.data, offer.bytes);
    }
    mailboxes_[rank]->rounds_posted.store(round, std::memory_order_release);

    timed_out_ = !poll(timeout_seconds, [&] {
      return std::ranges::all_of(mailboxes_, [&](const Mailbox* mailbox) {
        return mailbox->rounds_posted.load(std::memory_order_acquire) >= round;
      });
    });
    if (timed_out_) return false;
    std::vector<const std::byte*> parts(groups.size);
    for (int peer = 0; peer < groups.size; ++peer) parts[peer] = slot(peer, me);
    parts[me] = offer.data + me * offer.stride;
    receive(parts);
    return true;
  }

 private:
  MPI_Win window_ = MPI_WIN_NULL;
  std::vector<Mailbox*> mailboxes_;
  uint64_t rounds_ = 0;
  bool timed_out_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_message_transport(int rank, int size) {
  return std::make_unique<MessageTransport>(rank, size);
}

std::unique_ptr<Transport> make_window_transport(int rank, int size) {
  return std::make_unique<WindowTransport>(rank, size);
}

bool has_room_for_window(int size) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space("/dev/shm", error);
  return !error && space.available >= 2 * sizeof(Mailbox) * size;
}

}  // namespace sherd
