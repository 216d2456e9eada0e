#pragma once

#include <cstdint>

// GPUs emulated on the CPU. Streams run late and in a random order, and a broken rule of CUDA, cuBLASLt,
// cuDNN or NCCL throws. It shows what sherd's own code does, and nothing about NVIDIA's.
namespace emulator {

/// Change these only while no rank lives.
struct Settings {
  int devices = 8;
  int driver = 13000;
  int major = 9;
  int64_t memory_bytes = int64_t{16} << 30;
  int64_t cudnn_version = 91900;
  /// cuBLASLt's heuristic finds algorithms, but none of them launches.
  bool matmuls_fail_to_launch = false;
  /// cuDNN has no engine for convolutions in 16 bits.
  bool rejects_16_bit_convolutions = false;
  /// The NCCL kernels of this device never start.
  int stalled_device = -1;
  bool network_is_down = false;
};

struct Counts {
  int64_t allocations = 0, host_waits = 0;
  int64_t kernels = 0, graph_launches = 0, cudnn_launches = 0, collectives = 0;
  /// Of all cuDNN plans together.
  int64_t planned_workspace_bytes = 0;
  /// Alive now.
  int64_t device_bytes = 0, communicators = 0;
};

Settings& settings();
Counts counts();

/// Sets them for a scope.
class With {
 public:
  explicit With(const Settings& changed) : before_(settings()) { settings() = changed; }
  With(const With&) = delete;
  With& operator=(const With&) = delete;
  ~With() { settings() = before_; }

 private:
  Settings before_;
};

}  // namespace emulator
