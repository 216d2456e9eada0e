// CUDA's streams, events, launches and graphs.

#include <utility>

#include "runtime/trace.h"
#include "tests/emulator/machine.h"

using namespace emulator;

struct CUevent_st {
  Point point;
  /// If it was last recorded in one.
  std::shared_ptr<Capture> capture;
  Clock clock;
  /// Unix seconds at which its stream last reached it. Null if timing is disabled.
  std::shared_ptr<double> time;
};

struct CUgraph_st {
  std::shared_ptr<const Capture> capture;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

thread_local bool is_capturing = false;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

std::map<const void*, size_t> max_shared_bytes;

Operation waiting_for(const Point& point) {
  return {.may_run = [point] { return point.has_passed(); }};
}

void require_may_wait(bool is_captured) {
  rule(!is_captured, "the host waited for work that was only captured");
  require_no_capture("waiting");
}

}  // namespace

void emulator::require_no_capture(const char* call) {
  rule(!is_capturing || capture_mode == cudaStreamCaptureModeRelaxed, "{} during a capture", call);
}

void emulator::set_max_shared_bytes(const void* kernel, int bytes) {
  const Lock held = lock();
  rule(std::cmp_less_equal(bytes, kMaxSharedBytes), "no block can have {} bytes of shared memory", bytes);
  max_shared_bytes[kernel] = bytes;
}

void emulator::launch(const cudaLaunchConfig_t& config, const void* kernel, size_t argument_bytes,
                      std::function<void()> thread) {
  const Lock held = lock();
  const dim3 grid = config.gridDim, block = config.blockDim;
  rule(grid.y * grid.z * block.y * block.z == 1, "only grids and blocks of one dimension are emulated");
  rule(grid.x > 0 && grid.x <= INT32_MAX && block.x > 0 && block.x <= 1024 && argument_bytes <= 4096,
       "no kernel has {} blocks of {} threads and {} bytes of arguments", grid.x, block.x, argument_bytes);
  rule(config.dynamicSmemBytes <= std::max<size_t>(48 << 10, max_shared_bytes[kernel]),
       "a kernel has not asked for {} bytes of shared memory", config.dynamicSmemBytes);
  ++counters().kernels;
  submit(config.stream,
         {[=, body = std::move(thread)] { run_grid(grid.x, block.x, config.dynamicSmemBytes, body); }});
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  rule(flags == cudaStreamNonBlocking, "a stream would wait for the legacy stream");
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Lock held = lock();
  require_may_wait(stream->capture != nullptr);
  ++counters().host_waits;
  wait_for(held, {stream->lane, stream->lane->queued});
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const Lock held = lock();
  if (!event->capture) {
    rule(!stream->capture, "a captured stream waited for an event from outside the capture");
    submit(stream, waiting_for(event->point));
    return cudaSuccess;
  }
  rule(!event->capture->has_ended, "a stream waited for an event of a capture that has ended");
  stream->capture = event->capture;
  Clock& clock = stream->capture->clocks[stream];
  for (const auto& [other, steps] : event->clock) clock[other] = std::max(clock[other], steps);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st;
  if (flags != cudaEventDisableTiming) (*event)->time = std::make_shared<double>();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Lock held = lock();
  rule(!stream->awaits_launch, "an event was recorded before NCCL had launched its kernel");
  if (event->time) submit(stream, {[time = event->time] { *time = sherd::unix_seconds(); }});
  *event = {{stream->lane, stream->lane->queued}, stream->capture, {}, event->time};
  if (stream->capture) event->clock = stream->capture->clocks[stream];
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Lock held = lock();
  require_may_wait(event->capture != nullptr);
  if (!run_until(event->point)) return cudaErrorNotReady;
  ++counters().host_waits;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Lock held = lock();
  require_may_wait(event->capture != nullptr);
  ++counters().host_waits;
  wait_for(held, event->point);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t begin, cudaEvent_t end) {
  const Lock held = lock();
  rule(begin->time && end->time, "an event has timing disabled");
  if (!begin->point.has_passed() || !end->point.has_passed()) return cudaErrorNotReady;
  *milliseconds = static_cast<float>(1e3 * (*end->time - *begin->time));
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  rule(mode == cudaStreamCaptureModeThreadLocal, "a capture would disturb other threads");
  rule(!std::exchange(is_capturing, true), "a capture began inside another");
  stream->capture = std::make_shared<Capture>(stream);
  stream->capture->clocks[stream] = {};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock held = lock();
  const std::shared_ptr<Capture> capture = stream->capture;
  capture->has_ended = true;
  is_capturing = false;
  for (const auto& [member, clock] : capture->clocks) member->capture = nullptr;
  for (const auto& [member, steps] : capture->steps) {
    if (capture->clocks[stream][member] < steps.size()) return cudaErrorStreamCaptureUnjoined;
  }
  *graph = new CUgraph_st{capture};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long /*flags*/) {
  ++graphs_alive;
  *instance = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  const Lock held = lock();
  ++counters().graph_launches;
  const Point start{stream->lane, stream->lane->queued};
  std::map<cudaStream_t, std::shared_ptr<Lane>> lanes;
  for (const auto& [member, steps] : instance->capture->steps) lanes[member] = make_lane();
  for (const auto& [member, steps] : instance->capture->steps) {
    for (const auto& [operation, after] : steps) {
      std::vector<Point> points{start};
      for (const auto& [other, count] : after) points.push_back({lanes[other], count});
      const auto may_run = [points, own = operation.may_run] {
        return std::ranges::all_of(points, &Point::has_passed) && (!own || own());
      };
      push(lanes[member], {operation.run, may_run});
    }
    push(stream->lane, waiting_for({lanes[member], steps.size()}));
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  --graphs_alive;
  delete instance;
  return cudaSuccess;
}
