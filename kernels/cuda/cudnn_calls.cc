#include "kernels/cuda/cudnn_calls.h"

namespace sherd::kernels::cuda {
namespace {

class AttentionOperands {
 public:
  AttentionOperands(const AttentionSpec& spec, const AttentionPiece& piece) : spec_(spec), piece_(piece) {}

  AttentionOperands& add_output(const Tensor& output) { return add(output, piece_.query_heads); }
  AttentionOperands& add_qkv(const Tensor& qkv) {
    return add(qkv, piece_.query_heads)
        .add(qkv, piece_.get_kv_heads(spec_).shifted(spec_.heads))
        .add(qkv, piece_.get_kv_heads(spec_).shifted(spec_.heads + spec_.kv_heads));
  }
  AttentionOperands& add_statistics(const Tensor& all) {
    const Tensor part = all.view({all.size(0), spec_.heads, all.size(1), 1})
                            .slice(0, piece_.sequences)
                            .slice(1, piece_.query_heads);
    operands_.push_back(part.view(part.shape()));  // packed strides, which cuDNN assumes
    return *this;
  }

  CudnnCall finish(CudnnOp op, bool deterministic) {
    if (spec_.dropout.rate > 0) {
      for (const Tensor& number : {piece_.seed, piece_.offset})
        operands_.push_back(number.view({1, 1, 1, 1}));
    }
    return {{op, deterministic, spec_.scale, spec_.dropout.rate, spec_.causal}, std::move(operands_)};
  }

 private:
  AttentionOperands& add(const Tensor& packed, Range heads) {
    const Tensor by_head = packed.view({packed.size(0), packed.size(1), -1, spec_.head_size}).transpose(1, 2);
    operands_.push_back(by_head.slice(0, piece_.sequences).slice(1, heads));
    return *this;
  }

  const AttentionSpec& spec_;
  const AttentionPiece& piece_;
  std::vector<Tensor> operands_;
};

}  // namespace

CudnnCall call_for(const Attention& kernel, const AttentionPiece& piece) {
  return AttentionOperands(kernel.spec, piece)
      .add_qkv(kernel.qkv)
      .add_output(kernel.output)
      .add_statistics(kernel.log_sum_exp)
      .finish(CudnnOp::attention, true);
}

CudnnCall call_for(const AttentionBackward& kernel, const AttentionPiece& piece, bool deterministic) {
  return AttentionOperands(kernel.spec, piece)
      .add_qkv(kernel.qkv)
      .add_output(kernel.output)
      .add_statistics(kernel.log_sum_exp)
      .add_output(kernel.d_output)
      .add_qkv(kernel.d_qkv)
      .finish(CudnnOp::attention_backward, deterministic);
}

CudnnCall call_for(CudnnOp op, const ConvolutionSpec& spec, const Tensor& input, const Tensor& filters,
                   const Tensor& output, bool deterministic) {
  // Viewing it anew gives dimensions of size 1 their channels-last strides too. cuDNN infers the groups.
  const auto by_channel = [](const Tensor& x) { return x.view(x.shape()).transpose(2, 3).transpose(1, 2); };
  return {{.op = op, .deterministic = deterministic, .stride = spec.stride, .padding = spec.padding},
          {by_channel(input), by_channel(filters), by_channel(output)}};
}

}  // namespace sherd::kernels::cuda
