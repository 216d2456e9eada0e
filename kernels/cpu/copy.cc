#include <algorithm>

#include "kernels/cpu/targets.h"
#include "kernels/cpu/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/copy.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

void convert_floats(Elements from, Elements to, int64_t count) { copy_row(from, to, count); }

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

HWY_EXPORT(convert_floats);

namespace {

/// Calls `visit` with a pointer of the elements' own type.
template <class Visit>
void with_typed(Elements elements, const Visit& visit) {
  switch (elements.dtype) {
    case fp32: visit(elements.floats()); break;
    case bf16: visit(reinterpret_cast<hwy::bfloat16_t*>(elements.data)); break;
    case fp16: visit(reinterpret_cast<hwy::float16_t*>(elements.data)); break;
    case int32: visit(reinterpret_cast<int32_t*>(elements.data)); break;
    case int64: visit(reinterpret_cast<int64_t*>(elements.data)); break;
    case uint8: visit(reinterpret_cast<uint8_t*>(elements.data)); break;
  }
}

template <class T>
T narrow(double value) {
  if constexpr (std::is_integral_v<T>) {
    return saturate<T>(value);
  } else {
    return hwy::ConvertScalarTo<T>(static_cast<float>(value));
  }
}

}  // namespace

void convert(Elements from, Elements to, int64_t count) {
  if (count == 0) return;
  if (from.dtype == to.dtype) {
    std::memmove(to.data, from.data, count * size_of(to.dtype));
  } else if (is_floating(from.dtype) && is_floating(to.dtype)) {
    HWY_DYNAMIC_DISPATCH(convert_floats)(from, to, count);
  } else {
    with_typed(from, [&](const auto* source) {
      with_typed(to, [&]<class T>(T* target) {
        for (int64_t i = 0; i < count; ++i) target[i] = narrow<T>(hwy::ConvertScalarTo<double>(source[i]));
      });
    });
  }
}

void set_zero(Elements to, int64_t count) {
  if (count > 0) std::memset(to.data, 0, count * size_of(to.dtype));
}

void Copy::run_on_cpu() const {
  if (transpose(input, output)) return;
  for_each_run({input}, {output}, [](Run run) { convert(run.operands[0], run.operands[1], run.count); });
}

void Fill::run_on_cpu() const {
  for_each_run({}, {output}, [this](Run run) {
    with_typed(run.operands[0],
               [&]<class T>(T* target) { std::fill_n(target, run.count, narrow<T>(value)); });
  });
}

}  // namespace sherd::kernels
#endif
