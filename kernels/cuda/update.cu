#include "kernels/cuda/segments.cuh"
#include "kernels/update.h"

namespace sherd::kernels {
namespace cuda {
namespace {

using Floats = AlignedElements<fp32>;
#include "kernels/update.inc"

struct Judge {
  SHERD_FORMULA void operator()(int64_t /*index*/) const {
    *verdict = judge_step(*verdict, totals, ranks, norm_type, clip_norm);
  }

  const StepTotals* totals;
  StepVerdict* verdict;
  int64_t ranks;
  double norm_type, clip_norm;
};

template <class Step>
__global__ void __launch_bounds__(kThreads)
    update_segments(const __grid_constant__ SegmentTable<UpdateOperands::Segment> table,
                    const __grid_constant__ Step step) {
  static_assert(UpdateOperands::kSegmentAlignment % kLanes == 0);
  const int block = static_cast<int>(blockIdx.x), index = table.find_segment(block);
  const UpdateOperands::Segment& segment = table.segments[index];
  const int64_t offset = (int64_t{block - table.first_blocks[index]} * kThreads + thread_index()) * kLanes;
  if (offset < segment.size && step.verdict->is_applied) step(segment.row, Chunk{segment.begin + offset});
}

template <class Step>
void launch_update(GpuQueue& queue, const UpdateOperands& operands, const Step& step) {
  for_each_segment_table(operands.segments, kThreads * kLanes, [&](const auto& table, int64_t /*first*/) {
    launch(queue, update_segments<Step>, table.get_block_count(), kThreads, table, step);
  });
}

}  // namespace
}  // namespace cuda

void JudgeStep::run_on_cuda(GpuQueue& queue) const {
  cuda::for_each_index(queue, 1,
                       cuda::Judge{totals.data<StepTotals>(), verdict.data<StepVerdict>(), totals.size(0),
                                   norm_type, clip_norm});
}

void AdamWUpdate::run_on_cuda(GpuQueue& queue) const {
  cuda::launch_update(queue, operands, cuda::AdamWStep(*this));
}

void SgdUpdate::run_on_cuda(GpuQueue& queue) const {
  cuda::launch_update(queue, operands, cuda::SgdStep(*this));
}

}  // namespace sherd::kernels
