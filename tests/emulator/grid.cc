// A kernel's threads, as fibres. A warp runs on until it reaches a barrier, and only then does the next one
// start, so whatever lacks a barrier reads too early or too late.

#include <ucontext.h>

#include <array>
#include <span>

#include "tests/emulator/machine.h"

namespace sherd::kernels::cuda {
// NOLINTNEXTLINE(modernize-avoid-c-arrays, misc-use-internal-linkage): as kernels declare it
thread_local uint4 dynamic_shared_memory[emulator::kMaxSharedBytes / sizeof(uint4)];
}  // namespace sherd::kernels::cuda

namespace emulator {
namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = size_t{64} << 10;

enum class State : uint8_t { ready, at_shuffle, at_barrier, finished };
using Place = std::array<void*, 5>;

struct Fibre {
  Place place{};
  State state = State::ready;
  uint64_t word = 0;
  unsigned mask = 0;
  std::vector<std::byte> stack;
};

std::array<Fibre, kMostThreads> fibres;
Place scheduler;
const std::function<void()>* thread_body = nullptr;
std::array<uint64_t, kWarp> exchanged;
uint64_t blocks_run = 0;

// The compiler's own jumps, unlike swapcontext, make no system call. AddressSanitizer must not learn that
// this never returns, or it would sweep the stack at every jump, which takes most of a test's time.
[[gnu::noipa, gnu::no_sanitize_address]] void jump(Place& to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noinline]] void pause(State state) {
  Fibre& self = fibres[threadIdx.x];
  self.state = state;
  if (__builtin_setjmp(self.place.data()) == 0) jump(scheduler);
}

void serve() {
  while (true) {
    (*thread_body)();
    pause(State::finished);
  }
}

// This never returns either, so it would leave the sanitizer's marks on the stack.
[[gnu::noinline, gnu::no_sanitize_address]] void start(Fibre& fibre) {
  fibre.stack.resize(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibre.stack.data(), .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler.data()) != 0) return;
  Fibre& fibre = fibres[threadIdx.x];
  if (fibre.stack.empty()) start(fibre);
  jump(fibre.place);
}

/// Returns where all its lanes have stopped.
State run_warp(unsigned first, unsigned lanes) {
  const std::span warp = std::span(fibres).subspan(first, lanes);
  while (true) {
    for (unsigned lane = 0; lane < lanes; ++lane) resume(first + lane);
    const State state = warp.front().state;
    rule(std::ranges::count(warp, state, &Fibre::state) == lanes,
         "only some lanes of a warp reached a barrier or a shuffle");
    if (state != State::at_shuffle) return state;
    rule(std::ranges::count(warp, ~0U, &Fibre::mask) == kWarp, "only shuffles of a whole warp are emulated");
    std::ranges::transform(warp, exchanged.begin(), &Fibre::word);
  }
}

void run_block(unsigned threads) {
  const unsigned warps = (threads + kWarp - 1) / kWarp;
  const bool is_reversed = ++blocks_run % 2 == 0;
  for (unsigned finished = 0; finished < warps;) {
    for (unsigned turn = 0; turn < warps; ++turn) {
      const unsigned first = (is_reversed ? warps - 1 - turn : turn) * kWarp;
      if (run_warp(first, std::min(kWarp, threads - first)) == State::finished) ++finished;
    }
    rule(finished == 0 || finished == warps, "only some warps of a block reached a barrier");
  }
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& thread) try {
  const std::span shared = std::as_writable_bytes(std::span(sherd::kernels::cuda::dynamic_shared_memory));
  constexpr std::byte kNan{0xFF};
  if (shared_bytes > 0) std::ranges::fill(shared, kNan);
  thread_body = &thread;
  gridDim = blocks;
  blockDim = threads;
  const bool is_reversed = blocks_run % 2 == 0;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    blockIdx.x = is_reversed ? blocks - 1 - turn : turn;
    std::ranges::fill(shared.first(shared_bytes), kNan);
    run_block(threads);
  }
  rule(shared_bytes == 0 ||
           std::ranges::all_of(shared.subspan(shared_bytes), [](std::byte x) { return x == kNan; }),
       "a block wrote past its {} bytes of dynamic shared memory", shared_bytes);
} catch (...) {
  for (Fibre& fibre : fibres) fibre.stack.clear();  // they are stuck in the middle of this kernel
  throw;
}

const uint64_t* exchange_in_warp(unsigned mask, uint64_t word) {
  fibres[threadIdx.x].word = word;
  fibres[threadIdx.x].mask = mask;
  pause(State::at_shuffle);
  return exchanged.data();
}

}  // namespace emulator

void __syncthreads() { emulator::pause(emulator::State::at_barrier); }
