#include "tools/bench/limits.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "kernels/algebra.h"
#include "train/peak_rate.h"

namespace sherd::bench {
namespace {

double best_rate(double amount, const std::function<void()>& work) {
  return amount / best_seconds(Rank::current(), 5, work);
}

#ifdef __x86_64__
/// The rate of 14 independent chains of one instruction. In assembly, so that nothing else is in the loop.
#define SHERD_RATE_OF(instruction, registers, flops)                                                     \
  best_rate(14 * 1e7 * (flops), [] {                                                                     \
    int64_t rounds = 10'000'000;                                                                         \
    asm volatile("vzeroall; 1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" instruction " %%" registers    \
                 "14, %%" registers "15, %%" registers "\\r\n.endr\ndec %0; jnz 1b; vzeroupper"          \
                 : "+r"(rounds)                                                                          \
                 :                                                                                       \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                                \
  })
#endif

double instruction_flops([[maybe_unused]] DType dtype) {
#ifdef __x86_64__
  if (dtype == bf16 && __builtin_cpu_supports("avx512bf16")) return SHERD_RATE_OF("vdpbf16ps", "zmm", 64);
  if (__builtin_cpu_supports("avx512f")) return SHERD_RATE_OF("vfmadd231ps", "zmm", 32);
  if (__builtin_cpu_supports("fma")) return SHERD_RATE_OF("vfmadd231ps", "ymm", 16);
#endif
  return 0;
}

}  // namespace

double peak_flops(DType dtype) {
  static std::map<DType, double> known;
  // The best matmul stands in where it has other instructions, as with AMX or on Arm.
  if (!known.contains(dtype))
    known[dtype] = std::max(instruction_flops(dtype), measure_peak_flops(Rank::current(), dtype));
  return known[dtype];
}

double peak_bytes_per_second() {
  static const double rate = [] {
    const Tensor from = kernels::zeros({int64_t{64} << 20}), to = kernels::zeros(from.shape());
    return best_rate(2.0 * static_cast<double>(from.bytes()),
                     [&] { std::memcpy(to.data(), from.data(), from.bytes()); });
  }();
  return rate;
}

}  // namespace sherd::bench
