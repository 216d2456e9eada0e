#include "runtime/cuda/nccl_link.h"

#include <nccl.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <ranges>

namespace sherd::cuda {
namespace {

ncclDataType_t summable_type(DType dtype) {
  require(is_floating(dtype), "NCCL: cannot sum {}", dtype);
  if (dtype == fp32) return ncclFloat32;
  return dtype == bf16 ? ncclBfloat16 : ncclFloat16;
}

/// Each queue has communicators of its own, so that reductions overlap gathers. All ranks launch in one
/// order, which their tags ensure, and NCCL is told to keep to it: two communicators could deadlock
/// otherwise.
class NcclLink final : public GpuLink {
 public:
  NcclLink(std::shared_ptr<Context> context, int rank, double timeout_seconds, Gpu::Exchange exchange)
      : context_(std::move(context)),
        rank_(rank),
        timeout_seconds_(timeout_seconds),
        exchange_(std::move(exchange)) {
    static std::once_flag once;
    std::call_once(once, [] { setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*overwrite=*/0); });
    context_->monitor.watchdog = [this](double seconds) {
      require_not_given_up();
      for (ncclComm_t communicator : communicators_ | std::views::values) is_ready(communicator);
      require_in_time(seconds, "for its GPU, where a collective may lack another rank");
    };
  }
  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;

  /// A job that ends well has waited for all its collectives, on all ranks, so nothing is lost. One that
  /// fails aborts no sooner than this, because an abort waits until every graph that has recorded the
  /// communicator is destroyed.
  ~NcclLink() override {
    context_->monitor.watchdog = nullptr;
    abort();
  }

  void all_gather(GpuQueue& queue, Groups groups, const Tensor& whole) override {
    ncclComm_t communicator = find(queue, groups);
    const int64_t bytes = whole.bytes() / groups.size;
    settle(communicator, ncclAllGather(whole.data() + groups.index_of(rank_) * bytes, whole.data(), bytes,
                                       ncclUint8, communicator, Queue::of(queue).stream()));
  }

  void reduce_scatter(GpuQueue& queue, Groups groups, const Tensor& whole, const Tensor& block) override {
    ncclComm_t communicator = find(queue, groups);
    settle(communicator,
           ncclReduceScatter(whole.data(), block.data(), block.numel(), summable_type(whole.dtype()), ncclSum,
                             communicator, Queue::of(queue).stream()));
  }

  void broadcast(GpuQueue& queue, Groups groups, const Tensor& tensor, int source) override {
    ncclComm_t communicator = find(queue, groups);
    settle(communicator, ncclBroadcast(tensor.data(), tensor.data(), tensor.bytes(), ncclUint8, source,
                                       communicator, Queue::of(queue).stream()));
  }

 private:
  /// Makes it on first use, which all ranks reach together.
  ncclComm_t find(const GpuQueue& queue, Groups groups) {
    require_not_given_up();
    const std::pair key{&queue, groups};
    if (const auto known = communicators_.find(key); known != communicators_.end()) return known->second;

    ncclUniqueId id{};
    if (groups.index_of(rank_) == 0) require_success(ncclGetUniqueId(&id));
    const auto* const bytes = reinterpret_cast<const std::byte*>(&id);
    std::memcpy(&id, exchange_({bytes, bytes + sizeof id}).data() + groups.member(rank_, 0) * sizeof id,
                sizeof id);

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;  // only such a communicator can be aborted safely
    ncclComm_t communicator = nullptr;
    const ncclResult_t begun =
        ncclCommInitRankConfig(&communicator, groups.size, id, groups.index_of(rank_), &config);
    if (communicator != nullptr) communicators_.emplace(key, communicator);
    settle(communicator, begun);
    return communicator;
  }

  /// Waits until a call has been carried out. A collective is only then in its stream.
  void settle(ncclComm_t communicator, ncclResult_t result) {
    if (result != ncclInProgress) {
      require_success(result);
      return;
    }
    poll([&](double seconds) {
      if (is_ready(communicator)) return true;
      require_in_time(seconds, "for NCCL to reach the others");
      return false;
    });
  }

  bool is_ready(ncclComm_t communicator) {
    ncclResult_t state = ncclSuccess;
    require_success(ncclCommGetAsyncError(communicator, &state));
    if (state != ncclInProgress) require_success(state);
    return state == ncclSuccess;
  }

  void require_not_given_up() const {
    require(!has_given_up_, "NCCL: rank {} has given up on the others", rank_);
  }

  void require_success(ncclResult_t result) {
    if (result == ncclSuccess) return;
    const std::string detail = ncclGetLastError(nullptr);
    has_given_up_ = true;
    fail("NCCL: {}. {} (NCCL_DEBUG=INFO says more)", ncclGetErrorString(result), detail);
  }

  void require_in_time(double seconds, std::string_view what) {
    if (seconds <= timeout_seconds_) return;
    has_given_up_ = true;
    fail<TimeoutError>("rank {} gave up waiting {}, after {} s", rank_, what, timeout_seconds_);
  }

  /// Ends kernels that are stuck. As a group, because one communicator's may wait behind another's.
  void abort() {
    if (communicators_.empty()) return;
    ncclGroupStart();
    for (ncclComm_t communicator : communicators_ | std::views::values) ncclCommAbort(communicator);
    ncclGroupEnd();
    communicators_.clear();
  }

  std::shared_ptr<Context> context_;
  int rank_;
  double timeout_seconds_;
  Gpu::Exchange exchange_;
  std::map<std::pair<const GpuQueue*, Groups>, ncclComm_t> communicators_;
  bool has_given_up_ = false;
};

}  // namespace

std::unique_ptr<GpuLink> make_nccl_link(std::shared_ptr<Context> context, int rank, double timeout_seconds,
                                        Gpu::Exchange exchange) {
  return std::make_unique<NcclLink>(std::move(context), rank, timeout_seconds, std::move(exchange));
}

}  // namespace sherd::cuda
