#pragma once

#include <map>
#include <span>
#include <string>

#include "runtime/cuda/queue.h"

namespace sherd::kernels::cuda {

/// With the operands of each. Attention's are [batch, heads, length, head size], and with dropout end in an
/// int64 seed and offset. A convolution's are [images or filters, channels, height, width].
enum class CudnnOp : uint8_t {
  attention,           // queries, keys, values, output, log-sum-exp
  attention_backward,  // the same, and then the gradients of the output, the queries, the keys and the values
  convolution,         // input, weight, output
  convolution_backward_input,   // the same, with the gradients of the input and of the output
  convolution_backward_weight,  // the same, with the gradients of the weight and of the output
};

struct CudnnSettings {
  auto operator<=>(const CudnnSettings&) const = default;

  CudnnOp op;
  bool deterministic = true;
  float scale = 1, dropout = 0;
  bool causal = false;
  int64_t stride = 1, padding = 0;
};

/// One graph of cuDNN's, and the tensors to run it on, each of four dimensions and aligned to 16 bytes.
struct CudnnCall {
  /// Equal for calls that can share a plan.
  using Key = std::pair<CudnnSettings, std::vector<int64_t>>;
  Key make_key() const;

  CudnnSettings settings;
  std::vector<Tensor> operands;
};

/// What the frontend's own validation objects to. Empty if nothing.
std::string cudnn_objection_to(const CudnnCall& call);

/// All that needs NVIDIA's frontend, which is slow to compile, is behind this.
class CudnnHandle {
 public:
  struct Plan {
    /// Empty if cuDNN declines, and then there is a reason.
    std::function<void(std::span<const Tensor> operands, void* workspace)> launch;
    int64_t workspace_bytes = 0;
    std::string reason;
  };

  static std::unique_ptr<CudnnHandle> open(cudaStream_t stream);
  virtual ~CudnnHandle() = default;

  /// As `cudnnGetVersion` gives it: 91900 is 9.19.0.
  virtual int64_t get_version() const = 0;
  /// For any call with the same key.
  virtual Plan make_plan(const CudnnCall& call) const = 0;
};

/// cuDNN on one queue, with its plans, which are slow to build.
class Cudnn {
 public:
  explicit Cudnn(sherd::cuda::Queue& queue) : handle_(CudnnHandle::open(queue.stream())) {}

  int64_t get_version() const { return handle_->get_version(); }
  const CudnnHandle::Plan& plan_for(const CudnnCall& call);
  void run(const CudnnCall& call);

 private:
  std::unique_ptr<CudnnHandle> handle_;
  std::map<CudnnCall::Key, CudnnHandle::Plan> plans_;
};

/// The tensor itself if it is contiguous and aligned as cuDNN needs, and otherwise a copy that is.
Tensor aligned(GpuQueue& queue, const Tensor& tensor);

}  // namespace sherd::kernels::cuda
