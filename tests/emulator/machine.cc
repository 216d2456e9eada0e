#include "tests/emulator/machine.h"

#include <random>
#include <thread>

/// LeakSanitizer cannot follow fibres, and NVIDIA's libraries keep their state for good too.
extern "C" const char* __asan_default_options() { return "detect_leaks=0"; }  // NOLINT: the sanitizer's name

namespace emulator {
namespace {

std::mutex machine_mutex;
/// Those with work left, which outlive their streams.
std::vector<std::shared_ptr<Lane>> busy_lanes;

uint64_t draw() {
  static std::minstd_rand generator(1);  // NOLINT(bugprone-random-generator-seed): tests are seeded
  return generator();
}

bool step(Lane& lane) {
  if (lane.pending.empty()) return false;
  if (const auto& may_run = lane.pending.front().may_run; may_run && !may_run()) return false;
  const Operation operation = std::move(lane.pending.front());
  lane.pending.pop_front();
  ++lane.done;
  if (operation.run) operation.run();
  return true;
}

/// Lets a random lane run ahead until it has to wait, or until `goal`.
bool burst(const Point& goal) {
  std::erase_if(busy_lanes, [](const auto& lane) { return lane->pending.empty(); });
  for (size_t tried = 0, first = draw(); tried < busy_lanes.size(); ++tried) {
    Lane& lane = *busy_lanes[(first + tried) % busy_lanes.size()];
    if (!step(lane)) continue;
    while (!goal.has_passed() && step(lane)) continue;
    return true;
  }
  return false;
}

}  // namespace

Lock lock() { return Lock(machine_mutex); }

Settings& settings() {
  static Settings all;
  return all;
}

Counts& counters() {
  static Counts all;
  return all;
}

Counts counts() {
  const Lock held = lock();
  return counters();
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

std::shared_ptr<Lane> make_lane() { return std::make_shared<Lane>(current_device()); }

Point push(const std::shared_ptr<Lane>& lane, Operation operation) {
  if (std::ranges::find(busy_lanes, lane) == busy_lanes.end()) busy_lanes.push_back(lane);
  lane->pending.push_back(std::move(operation));
  return {lane, ++lane->queued};
}

void submit(cudaStream_t stream, Operation operation) {
  rule(stream != nullptr, "work went to the legacy stream");
  rule(stream->lane->device == current_device(), "work went to a stream of another device");
  rule(!stream->awaits_launch, "work went to a stream before NCCL had launched its own");
  if (stream->capture) {
    std::vector<Capture::Step>& steps = stream->capture->steps[stream];
    Clock& clock = stream->capture->clocks[stream];
    steps.push_back({std::move(operation), clock});
    clock[stream] = steps.size();
    return;
  }
  const Point point = push(stream->lane, std::move(operation));
  if (draw() % 32 == 0) burst(point);  // mostly the host is far ahead, but not always
}

bool run_until(const Point& point) {
  while (!point.has_passed()) {
    if (!burst(point)) return false;
  }
  return true;
}

void wait_for(Lock& held, const Point& point) {
  while (!run_until(point)) {
    held.unlock();
    std::this_thread::yield();
    held.lock();
  }
}

void wait_for_device(Lock& held) {
  for (const auto& lane : std::vector(busy_lanes)) {
    if (lane->device == current_device()) wait_for(held, {lane, lane->queued});
  }
}

double load(const void* data, sherd::DType dtype, int64_t index) {
  if (dtype == sherd::bf16) return static_cast<float>(static_cast<const __bf16*>(data)[index]);
  if (dtype == sherd::fp16) return static_cast<float>(static_cast<const _Float16*>(data)[index]);
  return static_cast<const float*>(data)[index];
}

void store(void* data, sherd::DType dtype, int64_t index, double value) {
  const auto single = static_cast<float>(value);
  if (dtype == sherd::bf16) static_cast<__bf16*>(data)[index] = static_cast<__bf16>(single);
  if (dtype == sherd::fp16) static_cast<_Float16*>(data)[index] = static_cast<_Float16>(single);
  if (dtype == sherd::fp32) static_cast<float*>(data)[index] = single;
}

}  // namespace emulator
