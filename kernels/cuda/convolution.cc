#include <utility>

#include "kernels/cuda/cudnn_calls.h"
#include "kernels/cuda/fallback.h"
#include "kernels/elementwise.h"

namespace sherd::kernels {
namespace cuda {
namespace {

/// A weight as [filters, height, width, channels].
Tensor channels_last(const Tensor& weight) { return weight.transpose(1, 2).transpose(2, 3); }

/// Prefers a deterministic engine for the operands' dtype, then one for copies in fp32, and then any engine.
void convolve(GpuQueue& queue, CudnnOp op, const ConvolutionSpec& spec, const Tensor& input,
              const Tensor& filters, const Tensor& output) {
  sherd::cuda::Queue& own = sherd::cuda::Queue::of(queue);
  auto& cudnn = own.library<Cudnn>();
  CudnnCall call = call_for(op, spec, aligned(queue, input), aligned(queue, filters), aligned(queue, output),
                            own.context().deterministic);
  const CudnnHandle::Plan& plan = cudnn.plan_for(call);
  if (!plan.launch && input.dtype() != fp32) {
    report_fallback(fmt::format("a convolution in {} runs in fp32, because cuDNN declines it: {}",
                                input.dtype(), plan.reason));
    const std::array operands{input, filters, output};
    const size_t result_index =
        op == CudnnOp::convolution ? 2 : static_cast<size_t>(op == CudnnOp::convolution_backward_weight);
    std::array<Tensor, 3> fp32_operands;
    for (size_t i = 0; i < fp32_operands.size(); ++i) {
      fp32_operands[i] = Tensor::empty(operands[i].shape(), fp32);
      if (i != result_index) Copy{operands[i], fp32_operands[i]}.run_on_cuda(queue);
    }
    convolve(queue, op, spec, fp32_operands[0], fp32_operands[1], fp32_operands[2]);
    Copy{fp32_operands[result_index], operands[result_index]}.run_on_cuda(queue);
    return;
  }
  if (!plan.launch && std::exchange(call.settings.deterministic, false) && cudnn.plan_for(call).launch) {
    report_fallback(
        "a convolution's last bits may vary from run to run, because cuDNN has no deterministic engine: " +
        plan.reason);
  }
  cudnn.run(call);
}

}  // namespace
}  // namespace cuda

// The ops give these kernels fresh results, which are aligned, so `aligned` never stands in for one.

void Convolution::run_on_cuda(GpuQueue& queue) const {
  if (output.numel() == 0) return;
  cuda::convolve(queue, cuda::CudnnOp::convolution, spec, input, cuda::channels_last(weight), output);
}

void ConvolutionBackwardInput::run_on_cuda(GpuQueue& queue) const {
  if (d_input.numel() == 0) return;
  cuda::convolve(queue, cuda::CudnnOp::convolution_backward_input, spec, d_input, cuda::channels_last(weight),
                 d_output);
}

void ConvolutionBackwardWeight::run_on_cuda(GpuQueue& queue) const {
  // In fp32: before BatchNorm the ranks' gradients nearly cancel, which would magnify a 16-bit rounding.
  const Tensor target = cuda::channels_last(d_weight.tensor), filters = Tensor::empty(target.shape(), fp32);
  if (d_output.numel() == 0) {
    Fill{filters, 0}.run_on_cuda(queue);
  } else {
    cuda::convolve(queue, cuda::CudnnOp::convolution_backward_weight, spec, input, filters, d_output);
  }
  if (d_weight.accumulate) {
    Binary{BinaryOp::add, target, filters, target}.run_on_cuda(queue);
  } else {
    Copy{filters, target}.run_on_cuda(queue);
  }
}

}  // namespace sherd::kernels
