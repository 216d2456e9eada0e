#include "runtime/cuda/capture.h"

namespace sherd::cuda {
namespace {

class Graph final : public GpuGraph {
 public:
  Graph(Gpu& gpu, const Queues& queues) : gpu_(gpu), queues_(queues), compute_(*queues.front()) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override { compute_.context().retired_recordings.push_back(std::move(recording_)); }

  void capture(const std::function<void()>& work) {
    compute_.context().retired_recordings.clear();
    check(cudaStreamBeginCapture(compute_.stream(), cudaStreamCaptureModeThreadLocal));
    compute_.context().recording = &recording_;
    std::exception_ptr failure;
    try {
      // The other streams enter the capture by waiting for it, and must be waited for before it ends.
      compute_.advance();
      for (const auto& queue : queues_) queue->follow(compute_.record());
      work();
      for (const auto& queue : queues_) compute_.follow(queue->record());
    } catch (...) {
      failure = std::current_exception();
    }
    compute_.context().recording = nullptr;
    for (const auto& queue : queues_) queue->forget_work();
    cudaGraph_t recorded = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(compute_.stream(), &recorded);
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(recorded);
    if (failure) std::rethrow_exception(failure);
    check(ended);

    cudaGraphExec_t instance = nullptr;
    check(cudaGraphInstantiate(&instance, graph.get(), 0));
    instance_.reset(instance);
  }

  void launch(const std::function<uint64_t(uint64_t)>& rekey) override {
    recording_.upload_keys(gpu_, rekey);
    // No tensor knows of the graph's uses, so nothing else may overlap it.
    for (const auto& queue : queues_) compute_.follow(queue->record());
    check(cudaGraphLaunch(instance_.get(), compute_.stream()));
    compute_.advance();
    for (const auto& queue : queues_) queue->follow(compute_.record());
  }

 private:
  Gpu& gpu_;
  Queues queues_;
  Queue& compute_;
  Recording recording_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> instance_;
};

}  // namespace

std::unique_ptr<GpuGraph> capture_graph(Gpu& gpu, const Queues& queues, const std::function<void()>& work) {
  auto graph = std::make_unique<Graph>(gpu, queues);
  graph->capture(work);
  return graph;
}

}  // namespace sherd::cuda
