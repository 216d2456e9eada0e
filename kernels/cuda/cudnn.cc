#include "kernels/cuda/cudnn.h"

#include "kernels/elementwise.h"

namespace sherd::kernels::cuda {

CudnnCall::Key CudnnCall::make_key() const {
  Key key{settings, {}};
  for (const Tensor& operand : operands) {
    key.second.push_back(static_cast<int64_t>(operand.dtype()));
    key.second.insert(key.second.end(), operand.shape().begin(), operand.shape().end());
    key.second.insert(key.second.end(), operand.strides().begin(), operand.strides().end());
  }
  return key;
}

const CudnnHandle::Plan& Cudnn::plan_for(const CudnnCall& call) {
  const CudnnCall::Key key = call.make_key();
  const auto known = plans_.find(key);
  return known != plans_.end() ? known->second : plans_.emplace(key, handle_->make_plan(call)).first->second;
}

void Cudnn::run(const CudnnCall& call) {
  const CudnnHandle::Plan& plan = plan_for(call);
  require(plan.launch != nullptr, "cuDNN declines operands of {} and {} in {}: {}", call.operands[0].shape(),
          call.operands[1].shape(), call.operands[0].dtype(), plan.reason);
  const Tensor workspace = Tensor::empty({plan.workspace_bytes}, uint8);
  plan.launch(call.operands, workspace.data());
  Rank::current().trace().record_path("cuDNN");
}

Tensor aligned(GpuQueue& queue, const Tensor& tensor) {
  if (tensor.is_contiguous() && sherd::cuda::alignment_of(tensor.data()) >= 16) return tensor;
  const Tensor copy = Tensor::empty_like(tensor);
  Copy{tensor, copy}.run_on_cuda(queue);
  return copy;
}

}  // namespace sherd::kernels::cuda
