#include "kernels/update.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

struct Floats {
  explicit Floats(const Tensor& tensor) : data(tensor.data<float>()) {}
  explicit operator bool() const { return data != nullptr; }
  operator Elements() const { return data; }

  float* data;
};

#include "kernels/update.inc"

void judge(const JudgeStep& kernel) {
  StepVerdict& verdict = *kernel.verdict.data<StepVerdict>();
  verdict = judge_step(verdict, kernel.totals.data<StepTotals>(), kernel.totals.size(0), kernel.norm_type,
                       kernel.clip_norm);
}

template <class Step>
void update_segments(const UpdateOperands& operands, const Step& step) {
  if (!step.verdict->is_applied) return;
  for (const UpdateOperands::Segment& segment : operands.segments) {
    for_each_flat_chunk(segment.size,
                        [=](Chunk chunk) HWY_ATTR { step(segment.row, chunk.shifted(segment.begin)); });
  }
}

void adamw(const AdamWUpdate& kernel) { update_segments(kernel.operands, AdamWStep(kernel)); }
void sgd(const SgdUpdate& kernel) { update_segments(kernel.operands, SgdStep(kernel)); }

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(JudgeStep, judge)
SHERD_CPU_KERNEL(AdamWUpdate, adamw)
SHERD_CPU_KERNEL(SgdUpdate, sgd)

}  // namespace sherd::kernels
#endif
