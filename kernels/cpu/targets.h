#pragma once

// A kernel's file is compiled once for each instruction set, by including itself through
// <hwy/foreach_target.h>, and the best one is chosen at run time. Include this first.

// Kept: SSE2, AVX2, AVX-512 and NEON. The sets between them would add build time and little speed, and
// scalable vectors cannot be members of a struct.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_NEON_BF16 | HWY_RVV)

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "kernels/cpu/parallel.h"
#include "kernels/elementwise.h"
#include "kernels/random.h"

#ifdef __x86_64__
namespace sherd::kernels {
inline const bool has_avx512_bf16 = (__builtin_cpu_init(), __builtin_cpu_supports("avx512bf16"));
}
#endif

/// Makes `function`, in the best instruction set at hand, the CPU implementation of `Kernel`.
#define SHERD_CPU_KERNEL(Kernel, function) \
  HWY_EXPORT(function);                    \
  void Kernel::run_on_cpu() const { HWY_DYNAMIC_DISPATCH(function)(*this); }
