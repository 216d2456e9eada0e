#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/dtype.h"
#include "runtime/error.h"
#include "tests/emulator/emulator.h"

// What the doubles share. All of it is guarded by one lock, which each call of an API takes.
namespace emulator {

using Lock = std::unique_lock<std::mutex>;
Lock lock();
Counts& counters();

template <class... Args>
void rule(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) sherd::fail("emulator: {}", fmt::vformat(message.str, fmt::make_format_args(args...)));
}

struct Operation {
  std::function<void()> run;
  /// Asked again and again once it is first in its stream.
  std::function<bool()> may_run;
};

struct Lane {
  int device = 0;
  std::deque<Operation> pending;
  uint64_t queued = 0, done = 0;
};

struct Point {
  bool has_passed() const { return !lane || lane->done >= position; }

  std::shared_ptr<Lane> lane;
  uint64_t position = 0;
};

/// For each stream of a capture, how many of its steps something comes after.
using Clock = std::map<cudaStream_t, uint64_t>;

struct Capture {
  struct Step {
    Operation operation;
    Clock after;
  };

  cudaStream_t origin;
  std::map<cudaStream_t, std::vector<Step>> steps;
  std::map<cudaStream_t, Clock> clocks;
  bool has_ended = false;
};

/// This thread's.
int& current_device();
inline thread_local int graphs_alive = 0;

std::shared_ptr<Lane> make_lane();
Point push(const std::shared_ptr<Lane>& lane, Operation operation);
/// To the stream's lane, or to its capture.
void submit(cudaStream_t stream, Operation operation);
/// Runs work of any stream until `point` has passed. False if nothing more can run yet.
bool run_until(const Point& point);
void wait_for(Lock& held, const Point& point);
void wait_for_device(Lock& held);

/// For a call that this thread may not make during a capture, unless it has relaxed its mode.
void require_no_capture(const char* call);
void require_on_device(const void* first, size_t bytes, const char* what);

double load(const void* data, sherd::DType dtype, int64_t index);
void store(void* data, sherd::DType dtype, int64_t index, double value);

/// For one block: more than a kernel gets without asking, and less than any real GPU has.
inline constexpr size_t kMaxSharedBytes = size_t{64} << 10;

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& thread);

}  // namespace emulator

struct CUstream_st {
  std::shared_ptr<emulator::Lane> lane = emulator::make_lane();
  std::shared_ptr<emulator::Capture> capture;
  /// NCCL's helper thread has yet to launch onto it.
  bool awaits_launch = false;
};
