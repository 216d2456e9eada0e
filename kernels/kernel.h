#pragma once

#include "runtime/rank.h"
#include "runtime/tensor.h"

// A kernel is a struct of its arguments, with `access()`, which says what it reads and writes, and one
// `run_on_...()` for each device. Kernels trust their callers: shapes are checked by the ops. Unless a
// comment says otherwise, tensors are contiguous and of any floating dtype, arithmetic is fp32, and outputs
// are overwritten.
//
// `run_on_cuda` is weak: a program without the CUDA back end lacks it, and never has a queue to call it with.
namespace sherd::kernels {

/// An output that the kernel either overwrites or adds to. It skips an absent one.
struct Destination {
  Tensor tensor;
  bool accumulate = false;

  explicit operator bool() const { return static_cast<bool>(tensor); }
};

/// For a trace: the kernel's name, its tensors' shapes, and their total size.
Trace::Description describe_kernel(const std::type_info& type, const Access& access);

/// Queues a kernel on the current rank's compute stream.
template <class Kernel>
void enqueue(const Kernel& kernel) {
  Rank& rank = Rank::current();
  Stream& stream = rank.stream();
  const auto access = [&] { return kernel.access(); };
  const Trace::Span span(rank.trace(), Trace::Kind::kernel,
                         [&] { return describe_kernel(typeid(Kernel), access()); });
  if (GpuQueue* const queue = stream.gpu_queue()) {
    stream.enqueue(access, [&] { span.time_on_device(queue, [&] { kernel.run_on_cuda(*queue); }); });
  } else {
    stream.enqueue(access, [kernel] { kernel.run_on_cpu(); });
  }
}

}  // namespace sherd::kernels
