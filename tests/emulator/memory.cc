// CUDA's devices, memory and copies.

#include <cstdlib>

#include "tests/emulator/machine.h"

namespace emulator {
namespace {

constexpr int kPinned = -1, kPageable = -2;

struct Allocation {
  size_t bytes;
  /// A device, or `kPinned`.
  int place;
};

std::map<const std::byte*, Allocation> allocations;

int place_of(const void* address, size_t bytes) {
  const auto* const first = static_cast<const std::byte*>(address);
  auto found = allocations.upper_bound(first);
  if (found == allocations.begin()) return kPageable;
  const auto& [base, allocation] = *--found;
  if (first >= base + allocation.bytes) return kPageable;
  rule(first + bytes <= base + allocation.bytes, "{} bytes reach past the end of an allocation", bytes);
  return allocation.place;
}

void* allocate(size_t bytes, int place) {
  require_no_capture("allocating");
  ++counters().allocations;
  void* memory = nullptr;
  rule(posix_memalign(&memory, 256, bytes) == 0, "the host has no {} bytes left", bytes);
  allocations[static_cast<std::byte*>(memory)] = {bytes, place};
  return memory;
}

/// Returns its size.
size_t release(Lock& held, void* memory) {
  require_no_capture("freeing");
  wait_for_device(held);
  const auto found = allocations.extract(static_cast<std::byte*>(memory));
  rule(!found.empty(), "what was freed is no allocation");
  std::free(memory);
  return found.mapped().bytes;
}

}  // namespace

void require_on_device(const void* first, size_t bytes, const char* what) {
  rule(bytes == 0 || place_of(first, bytes) == current_device(), "{} is not on this device", what);
}

}  // namespace emulator

using namespace emulator;

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "an emulated failure";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().driver < CUDART_VERSION) return cudaErrorInsufficientDriver;
  *count = settings().devices;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"Emulator",     static_cast<size_t>(settings().memory_bytes), settings().major, 0, 2,
                 kMaxSharedBytes};
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  rule(device < settings().devices, "there is no device {}", device);
  current_device() = device;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const Lock held = lock();
  size_t taken = bytes;
  for (const auto& [base, allocation] : allocations)
    taken += allocation.place == current_device() ? allocation.bytes : 0;
  if (std::cmp_greater(taken, settings().memory_bytes)) return cudaErrorMemoryAllocation;
  *memory = allocate(bytes, current_device());
  counters().device_bytes += static_cast<int64_t>(bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  Lock held = lock();
  const size_t bytes = release(held, memory);
  counters().device_bytes -= static_cast<int64_t>(bytes);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  const Lock held = lock();
  *memory = allocate(bytes, kPinned);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  Lock held = lock();
  release(held, memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Lock held = lock();
  const int source = place_of(from, bytes), target = place_of(to, bytes);
  rule(source != kPageable && target != kPageable, "a copy with pageable memory may block");
  rule(kind == cudaMemcpyDefault || (kind == cudaMemcpyHostToDevice ? source : target) == kPinned,
       "a copy goes in another direction than it says");
  const std::string_view contents(static_cast<const char*>(from), bytes);
  // A graph is meant to read its pinned memory anew each time.
  const std::string expected(source == kPinned && !stream->capture ? contents : "");
  submit(stream, {[=] {
           rule(expected.empty() || contents == expected, "pinned memory changed before its copy had run");
           std::memcpy(to, from, bytes);
         }});
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  const Lock held = lock();
  if (place_of(memory, bytes) != kPinned) require_on_device(memory, bytes, "what is set");
  submit(stream, {[=] { std::memset(memory, value, bytes); }});
  return cudaSuccess;
}
