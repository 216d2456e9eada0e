#include "runtime/shapes_only.h"

#include <array>
#include <map>

namespace sherd {
namespace {

class MirrorTransport final : public Transport {
 public:
  explicit MirrorTransport(int rank_count) : Transport(0, rank_count) {}

  int64_t capacity(int64_t /*stride*/) const override { return int64_t{1} << 60; }
  bool exchange(const Offer& offer, double /*timeout_seconds*/,
                const std::function<void(Parts)>& receive) override {
    receive(std::vector(offer.groups.size, offer.data));
    return true;
  }
  std::vector<int> find_absent() override { return {}; }
};

class IdleQueue final : public GpuQueue, public Timeline, public std::enable_shared_from_this<IdleQueue> {
 public:
  void push(std::vector<Event> after, std::function<void()> /*work*/) override {
    for (const Event& event : after) follow(event);
    ++queued_;
  }
  Event record() override { return {shared_from_this(), queued_}; }
  void drain() override {}

  void follow(const Event& event) override {
    if (!follows(event)) followed_[event.timeline.get()] = event.position;
  }
  bool follows(const Event& event) const override {
    const auto* const other = static_cast<const IdleQueue*>(event.timeline.get());
    if (other == nullptr || other == this || event.position <= other->passed_) return true;
    return followed_.contains(other) && event.position <= followed_.at(other);
  }
  void finish() noexcept override {}
  void copy(std::byte* /*to*/, const std::byte* /*from*/, int64_t /*bytes*/) noexcept override {}

  std::exception_ptr reach(uint64_t position) override {
    passed_ = std::max(passed_, position);
    return nullptr;
  }

 private:
  uint64_t queued_ = 0, passed_ = 0;
  std::map<const Timeline*, uint64_t> followed_;
};

class IdleLink final : public GpuLink {
 public:
  void all_gather(GpuQueue& /*queue*/, Groups /*groups*/, const Tensor& /*whole*/) override {}
  void reduce_scatter(GpuQueue& /*queue*/, Groups /*groups*/, const Tensor& /*whole*/,
                      const Tensor& /*block*/) override {}
  void broadcast(GpuQueue& /*queue*/, Groups /*groups*/, const Tensor& /*tensor*/, int /*source*/) override {}
};

class IdleGpu final : public Gpu {
 public:
  std::string name() const override { return "cuda"; }
  int64_t total_bytes() const override { return 0; }
  GpuQueue& queue(Lane lane) override { return *queues_[static_cast<size_t>(lane)]; }
  void synchronize() override {
    for (const auto& each : queues_) each->record().wait();
  }

  std::byte* reserve(int64_t /*bytes*/, Place /*place*/) override { return nullptr; }
  void unreserve(std::byte* /*memory*/, Place /*place*/) noexcept override {}
  void fill(std::byte* /*memory*/, int /*value*/, int64_t /*bytes*/) override {}
  void upload(std::byte* /*to*/, int64_t /*bytes*/, const Tensor::Source& /*source*/) override {}
  void download(std::span<std::byte> /*to*/, const std::byte* /*from*/) override {}
  std::function<std::vector<std::byte>()> start_download(const std::byte* /*from*/, int64_t bytes) override {
    return [bytes] { return std::vector<std::byte>(bytes); };
  }

  std::unique_ptr<GpuLink> connect(int /*rank*/, double /*timeout_seconds*/, Exchange /*exchange*/) override {
    return std::make_unique<IdleLink>();
  }
  std::unique_ptr<GpuGraph> capture(const std::function<void()>& /*work*/) override {
    fail("a rank with only shapes cannot record a graph");
  }
  bool can_capture() const override { return false; }
  bool is_capturing() const override { return false; }
  void begin_range(const std::string& /*name*/) override {}
  void end_range() override {}
  size_t record_timestamp(GpuQueue& /*queue*/) override { fail("a rank with only shapes has no timestamps"); }
  std::vector<double> take_timestamps() override { return {}; }

 private:
  std::array<std::shared_ptr<IdleQueue>, 3> queues_{
      std::make_shared<IdleQueue>(), std::make_shared<IdleQueue>(), std::make_shared<IdleQueue>()};
};

}  // namespace

std::unique_ptr<Transport> make_mirror_transport(int size) { return std::make_unique<MirrorTransport>(size); }
std::shared_ptr<Queue> make_idle_queue() { return std::make_shared<IdleQueue>(); }
std::shared_ptr<Gpu> make_idle_gpu() { return std::make_shared<IdleGpu>(); }

}  // namespace sherd
