#include "kernels/cpu/gemm.h"

#include <cmath>

#include "kernels/algebra.h"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

using kernels::GemmRoute;
using kernels::Matrix;

/// A matrix inside a wider tensor, whose margin is NaN.
struct Embedded {
  Embedded(const Array& values, DType dtype, bool is_transposed) {
    const Tensor source = is_transposed ? values.to_tensor().transpose() : values.to_tensor();
    whole = kernels::full({source.size(0), source.size(1) + 3}, std::nan(""), dtype);
    inner = whole.slice(1, {0, source.size(1)});
    kernels::deposit(source, {inner});
    matrix = {whole, values.shape[0], values.shape[1], whole.size(1), is_transposed};
  }

  Tensor whole, inner;
  Matrix matrix{};
};

void check_gemm(int64_t m, int64_t n, int64_t k) {
  const Array left = Array::random({m, k}, 1), right = Array::random({k, n}, 2);
  const Array before = Array::random({m, n}, 3), bias = Array::random({n}, 4);
  const Array product = Array::generate({m, n}, [&](const Shape& at) {
    double sum = 0;
    for (int64_t i = 0; i < k; ++i) sum += left.values[at[0] * k + i] * right.values[i * n + at[1]];
    return sum;
  });
  for (int variant = 0; variant < 16; ++variant) {
    const bool accumulate = (variant & 4) != 0, has_bias = (variant & 8) != 0;
    const Array expected = Array::generate({m, n}, [&](const Shape& at) {
      return product[at] + (accumulate ? before[at] : 0) + (has_bias ? bias[at] : 0);
    });
    for (const auto& [input, output] :
         {std::pair{fp32, fp32}, {bf16, bf16}, {bf16, fp32}, {fp16, fp16}, {fp16, fp32}}) {
      for (const GemmRoute route : {GemmRoute::fastest, GemmRoute::primitive, GemmRoute::sgemm}) {
        INFO(fmt::format("{}x{}x{}, variant {}, {} to {}, route {}", m, n, k, variant, input, output,
                         static_cast<int>(route)));
        const Embedded a(left, input, (variant & 1) != 0), b(right, input, (variant & 2) != 0),
            c(before, output, false);
        const Tensor bias_tensor = has_bias ? bias.to_tensor(input) : Tensor();
        kernels::gemm(a.matrix, b.matrix, c.matrix, {accumulate, bias_tensor, route});
        REQUIRE(relative_error(Array::of(c.inner), expected) <= tolerance_of(output));
      }
    }
  }
}

TEST_CASE("gemm equals plain loops in every layout, dtype and route") {
  for (const int threads : {1, 2}) {
    const Rank rank({.threads = threads, .device = Device::cpu});
    // Sizes past 1280 are widened in blocks, and those past 8192 in pieces. Strides of 256, with the margin
    // or without, are padded. The last has its right side packed ahead, or its columns shared among the
    // threads.
    for (const auto& [m, n, k] : std::vector<std::array<int64_t, 3>>{{1, 1, 1},
                                                                     {1, 7, 5},
                                                                     {7, 1, 5},
                                                                     {7, 5, 1},
                                                                     {3, 4, 0},
                                                                     {0, 4, 3},
                                                                     {67, 131, 45},
                                                                     {8201, 3, 5},
                                                                     {3, 8201, 5},
                                                                     {3, 5, 1301},
                                                                     {253, 64, 5},
                                                                     {64, 253, 5},
                                                                     {3, 256, 256},
                                                                     {65, 3, 8201},
                                                                     {512, 513, 512}}) {
      check_gemm(m, n, k);
    }
  }
}

}  // namespace
}  // namespace sherd::test
