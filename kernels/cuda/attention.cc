#include <cmath>
#include <utility>

#include "kernels/cuda/cudnn_calls.h"
#include "kernels/cuda/fallback.h"
#include "kernels/cuda/key.h"
#include "kernels/cuda/tiled_attention.h"
#include "kernels/elementwise.h"

namespace sherd::kernels {
namespace cuda {
namespace {

using sherd::cuda::Queue;

/// A workspace may take this fraction of the GPU's memory.
constexpr int64_t kWorkspaceDivisor = 128;

/// Where they stand among a call's operands.
constexpr size_t kStatistics = 4;

/// Says once for each `reason` that attention takes the tiled kernel, which uses no tensor cores.
bool report_attention_fallback(const std::string& reason) {
  report_fallback("attention takes a slower kernel, because " + reason);
  return false;
}

/// Attention through cuDNN, in pieces that bound the workspace of its backward.
class CudnnAttention {
 public:
  CudnnAttention(GpuQueue& queue, const AttentionSpec& spec, const Tensor& qkv)
      : queue_(Queue::of(queue)),
        spec_(spec),
        batch_size_(qkv.size(0)),
        length_(qkv.size(1)),
        dtype_(qkv.dtype()) {
    if (spec.dropout.rate == 0) return;
    seed_ = Tensor::empty({1}, int64);
    offset_ = Tensor::empty({1}, int64);
  }

  template <class Kernel>
  bool accepts(const Kernel& kernel) const {
    if (!is_known_to_work(std::is_same_v<Kernel, AttentionBackward>)) return false;
    return std::ranges::all_of(partition(kernel), [&](const AttentionPiece& piece) {
      const CudnnHandle::Plan& plan = cudnn().plan_for(make_call(kernel, piece));
      return plan.launch || report_attention_fallback("cuDNN declines it: " + plan.reason);
    });
  }

  template <class Kernel>
  void run(const Kernel& kernel) {
    for (int64_t index = 0; const AttentionPiece& piece : partition(kernel)) {
      // Far apart in the generator's sequence, so that no two pieces drop alike.
      if (seed_) write_seed(queue_, spec_.dropout.key, index++ << 40, seed_, offset_);
      CudnnCall call = make_call(kernel, piece);
      // With an odd length, a piece's statistics may start anywhere.
      Tensor& given = call.operands[kStatistics];
      const Tensor statistics = std::exchange(given, aligned(queue_, given));
      cudnn().run(call);
      if constexpr (std::is_same_v<Kernel, AttentionBackward>) {
        accumulate_kv_gradients(kernel.d_qkv, piece);
      } else if (given.data() != statistics.data()) {
        Copy{given, statistics}.run_on_cuda(queue_);
      }
    }
  }

 private:
  Cudnn& cudnn() const { return queue_.library<Cudnn>(); }
  int64_t get_group_size() const { return spec_.heads / spec_.kv_heads; }

  /// Rules out what cuDNN has no kernels for, and what it accepts but computes wrongly.
  bool is_known_to_work(bool is_backward) const {
    // At length 1, for which cuDNN's forward has known faults, the tiled kernel is no slower.
    if (dtype_ == fp32 || length_ == 1) return false;
    if (spec_.head_size % 8 != 0)
      return report_attention_fallback("cuDNN needs a head size that is a multiple of 8");
    const int major = queue_.context().major;
    if (major >= 10 && std::fmod(spec_.dropout.rate, 1.0F / 16) != 0)
      return report_attention_fallback(
          "cuDNN would round the dropout rate to a multiple of 1/16 on this GPU");
    // A causal mask hides the keys past the end, whose probabilities overflow if the others' scores are low.
    if (is_backward && major == 9 && !spec_.causal && length_ % 128 == 64 && cudnn().get_version() < 92600)
      return report_attention_fallback(
          "cuDNN before 9.26 can give NaN without a causal mask at lengths of 64 modulo 128");
    return true;
  }

  /// The most (sequence, head) pairs in one backward call. Before cuDNN 9.25, a deterministic one stores two
  /// bytes for each score.
  int64_t get_max_pair_count() const {
    if (!queue_.context().deterministic || cudnn().get_version() >= 92500) return batch_size_ * spec_.heads;
    const int64_t padded_length = round_up(length_, 128);
    return std::max<int64_t>(
        1, queue_.context().total_bytes / kWorkspaceDivisor / (2 * padded_length * padded_length));
  }

  /// A forward goes in the backward's pieces only if it must draw the same dropout masks.
  template <class Kernel>
  std::vector<AttentionPiece> partition(const Kernel& /*kernel*/) const {
    const bool is_bounded = std::is_same_v<Kernel, AttentionBackward> || spec_.dropout.rate > 0;
    const int64_t limit = is_bounded ? get_max_pair_count() : batch_size_ * spec_.heads,
                  group_size = get_group_size();
    std::vector<AttentionPiece> pieces;
    for_each_piece({0, batch_size_}, std::max<int64_t>(1, limit / spec_.heads), [&](Range sequences) {
      for_each_piece({0, spec_.kv_heads}, std::max<int64_t>(1, limit / group_size), [&](Range groups) {
        for_each_piece({groups.begin * group_size, groups.end * group_size}, limit, [&](Range query_heads) {
          pieces.push_back({sequences, query_heads, seed_, offset_});
        });
      });
    });
    return pieces;
  }

  /// Each part of a group overwrites the gradients of the group's keys and values, so they are summed in
  /// fp32.
  void accumulate_kv_gradients(const Tensor& d_qkv, const AttentionPiece& piece) {
    if (piece.query_heads.size() >= get_group_size()) return;
    const Tensor by_head = d_qkv.slice(0, piece.sequences).view({length_, -1, spec_.head_size});
    for (int64_t first_head = spec_.heads; Tensor& sum : kv_sums_) {
      const Tensor part = by_head.slice(1, piece.get_kv_heads(spec_).shifted(first_head));
      first_head += spec_.kv_heads;
      if (piece.query_heads.begin % get_group_size() == 0) {
        sum = Tensor::empty(part.shape(), fp32);
        Copy{part, sum}.run_on_cuda(queue_);
      } else {
        const bool is_last = piece.query_heads.end % get_group_size() == 0;
        Binary{BinaryOp::add, sum, part, is_last ? part : sum}.run_on_cuda(queue_);
      }
    }
  }

  static CudnnCall make_call(const Attention& kernel, const AttentionPiece& piece) {
    return call_for(kernel, piece);
  }
  CudnnCall make_call(const AttentionBackward& kernel, const AttentionPiece& piece) const {
    return call_for(kernel, piece, queue_.context().deterministic);
  }

  Queue& queue_;
  const AttentionSpec& spec_;
  int64_t batch_size_, length_;
  DType dtype_;
  Tensor seed_, offset_;
  std::array<Tensor, 2> kv_sums_;
};

}  // namespace
}  // namespace cuda

// Either way gives the same statistics, so forward and backward choose for themselves. But each way has its
// own dropout masks, so with dropout both go the same way.

void Attention::run_on_cuda(GpuQueue& queue) const {
  if (qkv.numel() == 0) return;
  cuda::CudnnAttention cudnn(queue, spec, qkv);
  if ((spec.dropout.rate == 0 ||
       cudnn.accepts(AttentionBackward{spec, qkv, output, log_sum_exp, output, qkv})) &&
      cudnn.accepts(*this)) {
    cudnn.run(Attention{spec, cuda::aligned(queue, qkv), output, log_sum_exp});
  } else {
    cuda::run_in_tiles(queue, *this);
  }
}

void AttentionBackward::run_on_cuda(GpuQueue& queue) const {
  if (qkv.numel() == 0) return;
  cuda::CudnnAttention cudnn(queue, spec, qkv);
  if (cudnn.accepts(*this) &&
      (spec.dropout.rate == 0 || cudnn.accepts(Attention{spec, qkv, output, log_sum_exp}))) {
    cudnn.run(AttentionBackward{spec, cuda::aligned(queue, qkv), output, log_sum_exp,
                                cuda::aligned(queue, d_output), d_qkv});
  } else {
    cuda::run_in_tiles(queue, *this);
  }
}

}  // namespace sherd::kernels
