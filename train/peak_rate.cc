#include "train/peak_rate.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "kernels/algebra.h"
#include "kernels/matmul.h"

namespace sherd {
namespace {

constexpr int64_t kLeastSide = 512, kMostSide = 8192;
constexpr double kLeastSeconds = 0.006;

/// Doubles one side after another until a product takes long enough to time.
double best_rate(Rank& rank, DType dtype) {
  double best = 0;
  for (std::array sides{kLeastSide, kLeastSide, kLeastSide}; std::ranges::max(sides) <= kMostSide;
       *std::ranges::min_element(sides) *= 2) {
    const auto [rows, inner, columns] = sides;
    const kernels::Matmul matmul{kernels::full({rows, inner}, 0.5, dtype),
                                 kernels::full({inner, columns}, 0.5, dtype),
                                 {},
                                 {Tensor::empty({rows, columns}, dtype)}};
    const auto flops = static_cast<double>(2 * rows * inner * columns);
    best = std::max(best, flops / best_seconds(rank, 3, [&] { kernels::enqueue(matmul); }));
    if (flops / best >= kLeastSeconds) break;
  }
  return best;
}

}  // namespace

double best_seconds(Rank& rank, int attempts, const std::function<void()>& work) {
  auto best = std::chrono::steady_clock::duration::max();
  for (int attempt = 0; attempt < attempts; ++attempt) {
    rank.synchronize();
    const auto start = std::chrono::steady_clock::now();
    work();
    rank.synchronize();
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

double measure_peak_flops(Rank& rank, DType dtype) {
  rank.communicator().barrier("timing a matmul");  // ranks that share cores must time it together
  double own = 0;
  {
    Rank scratch({.threads = rank.threads(), .device = rank.device()});
    own = best_rate(scratch, dtype);
  }
  return rank.communicator().sum_values("the peak rate", {own})[0];
}

}  // namespace sherd
