#include <nvtx3/nvToolsExt.h>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/choice.h"
#include "runtime/cuda/nccl_link.h"
#include "runtime/cuda/staging.h"
#include "runtime/cuda/timestamps.h"

namespace sherd::cuda {
namespace {

/// The first with bf16.
constexpr int kOldestMajor = 8;

class CudaGpu final : public Gpu {
 public:
  CudaGpu(Choice choice, const cudaDeviceProp& properties, bool deterministic)
      : name_(fmt::format("{} (GPU {})", properties.name, choice.index)),
        is_shared_(choice.is_shared),
        context_(new Context{properties.major, properties.multiProcessorCount,
                             static_cast<int64_t>(properties.sharedMemPerBlockOptin),
                             static_cast<int64_t>(properties.totalGlobalMem), deterministic}),
        queues_{std::make_shared<Queue>(context_, Lane::compute),
                std::make_shared<Queue>(context_, Lane::gather),
                std::make_shared<Queue>(context_, Lane::reduce)},
        staging_(compute()) {}
  CudaGpu(const CudaGpu&) = delete;
  CudaGpu& operator=(const CudaGpu&) = delete;

  ~CudaGpu() override {
    for (const auto& queue : queues_) queue->finish();  // before their pinned memory goes
  }

  std::string name() const override { return name_; }
  int64_t total_bytes() const override { return context_->total_bytes; }
  GpuQueue& queue(Lane lane) override { return *queues_[static_cast<size_t>(lane)]; }

  void synchronize() override {
    for (const auto& queue : queues_) queue->record().wait();
  }

  std::byte* reserve(int64_t bytes, Place place) override {
    const MayAllocate allowed;
    void* memory = nullptr;
    const cudaError_t status = place == Place::host ? cudaHostAlloc(&memory, bytes, cudaHostAllocMapped)
                                                    : cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // or the next library to look would take it for its own
      return nullptr;
    }
    check(status);
    return static_cast<std::byte*>(memory);
  }

  void unreserve(std::byte* memory, Place place) noexcept override {
    for (const auto& queue : queues_) queue->finish();
    (place == Place::host ? cudaFreeHost : cudaFree)(memory);
  }

  void fill(std::byte* memory, int value, int64_t bytes) override {
    check(cudaMemsetAsync(memory, value, bytes, compute().stream()));
    compute().advance();
  }

  void upload(std::byte* to, int64_t bytes, const Tensor::Source& source) override {
    staging_.upload(to, bytes, source);
  }
  void download(std::span<std::byte> to, const std::byte* from) override { staging_.download(to, from); }
  std::function<std::vector<std::byte>()> start_download(const std::byte* from, int64_t bytes) override {
    return staging_.start_download(from, bytes);
  }

  std::unique_ptr<GpuLink> connect(int rank, double timeout_seconds, Exchange exchange) override {
    return is_shared_ ? nullptr : make_nccl_link(context_, rank, timeout_seconds, std::move(exchange));
  }

  std::unique_ptr<GpuGraph> capture(const std::function<void()>& work) override {
    require<InputError>(can_capture(), "simulated ranks that share a GPU cannot replay a step as a graph");
    synchronize();
    return capture_graph(*this, queues_, work);
  }
  bool can_capture() const override { return !is_shared_; }
  bool is_capturing() const override { return context_->recording != nullptr; }

  void begin_range(const std::string& name) override { nvtxRangePushA(name.c_str()); }
  void end_range() override { nvtxRangePop(); }

  size_t record_timestamp(GpuQueue& queue) override {
    Queue& timed = Queue::of(queue);
    const size_t index = timestamps_.record(timed.stream());
    timed.advance();  // so that `synchronize` waits for the event
    return index;
  }
  std::vector<double> take_timestamps() override {
    synchronize();
    return timestamps_.take(compute().stream());
  }

 private:
  Queue& compute() { return *queues_.front(); }

  std::string name_;
  bool is_shared_;
  std::shared_ptr<Context> context_;
  Queues queues_;
  Staging staging_;
  Timestamps timestamps_;
};

}  // namespace
}  // namespace sherd::cuda

std::shared_ptr<sherd::Gpu> sherd::open_cuda_gpu(const GpuRequest& request) {
  const std::optional<cuda::Choice> choice = cuda::choose_gpu(request);
  if (!choice) return nullptr;
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, choice->index));
  require<InputError>(properties.major >= cuda::kOldestMajor,
                      "{} has compute capability {}.{}, and sherd needs {}.0. For the CPU, say --device cpu",
                      properties.name, properties.major, properties.minor, cuda::kOldestMajor);
  cuda::check(cudaSetDevice(choice->index));
  return std::make_shared<cuda::CudaGpu>(*choice, properties, request.deterministic);
}
