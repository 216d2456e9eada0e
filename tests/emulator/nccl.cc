#include <nccl.h>

#include <cstdlib>
#include <optional>

#include "tests/emulator/machine.h"

using namespace emulator;

namespace {

enum class Kind : uint8_t { all_gather, reduce_scatter, broadcast };

struct Call {
  /// What all members must give alike.
  struct Signature {
    bool operator==(const Signature&) const = default;

    Kind kind;
    size_t count;
    sherd::DType dtype;
    int root = 0;
  };

  size_t bytes() const { return signature.count * size_of(signature.dtype); }

  Signature signature;
  const std::byte* send;
  std::byte* receive;
};

struct Member {
  int device = -1;
  /// Its kernel that has started, and whether the one before has ended unnoticed.
  std::optional<Call> arrived;
  bool is_released = false, is_aborted = false;
};

using Group = std::vector<Member>;

std::map<uint64_t, std::weak_ptr<Group>> groups;
/// For two devices, the groups on which the first has launched and the second has yet to.
std::map<std::pair<int, int>, std::deque<const Group*>> launched_ahead;

void carry_out(Group& group) {
  const Call first = group.front().arrived.value();
  const auto [kind, count, dtype, root] = first.signature;
  std::vector<std::byte> whole(first.bytes() * group.size());
  std::vector<double> sums(kind == Kind::reduce_scatter ? count * group.size() : 0);
  for (size_t rank = 0; rank < group.size(); ++rank) {
    const Call& call = group[rank].arrived.value();
    rule(call.signature == first.signature, "the members of a communicator made different calls");
    if (kind != Kind::reduce_scatter)
      std::copy_n(call.send, call.bytes(), whole.data() + rank * call.bytes());
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += load(call.send, dtype, static_cast<int64_t>(i));
  }
  for (size_t i = 0; i < sums.size(); ++i) store(whole.data(), dtype, static_cast<int64_t>(i), sums[i]);
  for (size_t rank = 0; rank < group.size(); ++rank) {
    std::byte* const receive = std::exchange(group[rank].arrived, {}).value().receive;
    if (kind == Kind::all_gather) {
      std::ranges::copy(whole, receive);
    } else {
      std::copy_n(whole.data() + (kind == Kind::broadcast ? root : rank) * first.bytes(), first.bytes(),
                  receive);
    }
    group[rank].is_released = true;
  }
}

bool arrive(Group& group, int rank, const Call& call) {
  Member& self = group[rank];
  if (self.is_aborted) return true;
  if (self.device == settings().stalled_device) return false;
  if (!self.is_released) self.arrived = call;
  if (std::ranges::all_of(group, [](const Member& member) { return member.arrived.has_value(); }))
    carry_out(group);
  return std::exchange(self.is_released, false);
}

/// Kernels of two communicators can deadlock, unless all devices launch them in one order and NCCL keeps it.
void require_one_order(const Group& group, int device) {
  const char* const implicit = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  rule(implicit != nullptr && implicit == std::string_view("1"),
       "NCCL was not told to keep the order of launches");
  for (const Member& other : group) {
    if (other.device == device || other.is_aborted) continue;
    std::deque<const Group*>& theirs = launched_ahead[{other.device, device}];
    if (theirs.empty()) {
      launched_ahead[{device, other.device}].push_back(&group);
    } else {
      rule(theirs.front() == &group, "two devices use their communicators in different orders");
      theirs.pop_front();
    }
  }
}

sherd::DType dtype_of(ncclDataType_t type) {
  return std::array{sherd::uint8, sherd::fp16, sherd::fp32, sherd::bf16}[type];
}

}  // namespace

struct ncclComm {
  bool is_connected() const {
    return std::ranges::none_of(*group, [](const Member& member) { return member.device < 0; });
  }

  /// One of the buffers has a block for each member. The other is this rank's block of it, or lies apart.
  void require_in_place_or_apart(const std::byte* whole, const std::byte* block, size_t bytes) const {
    require_on_device(whole, bytes * group->size(), "a collective's buffer");
    require_on_device(block, bytes, "a collective's block");
    rule(block == whole + rank * bytes || block + bytes <= whole || block >= whole + bytes * group->size(),
         "a collective's buffers overlap, but not in place");
  }

  ncclResult_t begin(const Call& call, cudaStream_t on) {
    rule(is_connected() && stream == nullptr, "NCCL was called while its last call was in progress");
    require_one_order(*group, current_device());
    ++counters().collectives;
    kernel = {.may_run = [members = group, index = rank, call] { return arrive(*members, index, call); }};
    stream = on;
    stream->awaits_launch = true;
    polls_left = 2;
    return ncclInProgress;
  }

  std::shared_ptr<Group> group;
  int rank;
  /// A call that the helper thread has yet to launch.
  cudaStream_t stream = nullptr;
  Operation kernel;
  int polls_left = 0;
};

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error" : "invalid usage";
}
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return "It is emulated."; }
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Lock held = lock();
  groups[id->serial = groups.size() + 1] = {};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Lock held = lock();
  require_no_capture("starting a communicator");
  rule(config->blocking == 0, "a blocking communicator cannot be aborted safely");
  rule(groups.contains(id.serial), "a communicator's id did not come from ncclGetUniqueId");
  std::shared_ptr<Group> group = groups[id.serial].lock();
  if (!group) groups[id.serial] = group = std::make_shared<Group>(size);
  rule(std::ssize(*group) == size && group->at(rank).device < 0,
       "the members of a communicator disagree on their places");
  if (std::ranges::count(*group, current_device(), &Member::device) > 0) return ncclInvalidUsage;
  (*group)[rank].device = current_device();
  *communicator = new ncclComm{group, rank};
  ++counters().communicators;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  const Lock held = lock();
  if (communicator->stream != nullptr && --communicator->polls_left == 0) {
    communicator->stream->awaits_launch = false;
    submit(std::exchange(communicator->stream, nullptr), std::move(communicator->kernel));
  }
  *state = communicator->is_connected() && communicator->stream == nullptr ? ncclSuccess : ncclInProgress;
  if (settings().network_is_down) *state = ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const Lock held = lock();
  rule(graphs_alive == 0, "an abort waits for ever while a graph lives");
  Member& self = (*communicator->group)[communicator->rank];
  self.is_aborted = true;
  self.arrived.reset();
  if (communicator->stream != nullptr) communicator->stream->awaits_launch = false;
  std::erase_if(launched_ahead, [&](const auto& entry) {
    return entry.first.first == self.device || entry.first.second == self.device;
  });
  --counters().communicators;
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  const Lock held = lock();
  const Call call{{Kind::all_gather, count, dtype_of(type)},
                  static_cast<const std::byte*>(send),
                  static_cast<std::byte*>(receive)};
  communicator->require_in_place_or_apart(call.receive, call.send, call.bytes());
  return communicator->begin(call, stream);
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  const Lock held = lock();
  rule(op == ncclSum, "ncclAvg rounds 1 / ranks to the dtype");
  const Call call{{Kind::reduce_scatter, count, dtype_of(type)},
                  static_cast<const std::byte*>(send),
                  static_cast<std::byte*>(receive)};
  communicator->require_in_place_or_apart(call.send, call.receive, call.bytes());
  return communicator->begin(call, stream);
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  const Lock held = lock();
  const Call call{{Kind::broadcast, count, dtype_of(type), root},
                  static_cast<const std::byte*>(send),
                  static_cast<std::byte*>(receive)};
  require_on_device(receive, call.bytes(), "a broadcast's buffer");
  return communicator->begin(call, stream);
}
