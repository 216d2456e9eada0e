#pragma once

#include <cublasLt.h>

#include <map>

#include "kernels/matmul.h"
#include "runtime/cuda/queue.h"

namespace sherd::kernels::cuda {

/// cuBLASLt on one queue, with the algorithm that it chose for each kind of product.
class Cublas {
 public:
  explicit Cublas(sherd::cuda::Queue& queue);

  /// Returns false, with nothing launched, if cuBLASLt refuses it.
  bool try_run(const Matmul& product);

 private:
  /// A row-major matrix as cuBLASLt sees it: column-major, and so transposed.
  struct Operand {
    explicit Operand(const Tensor& tensor);
    auto operator<=>(const Operand&) const = default;

    DType dtype;
    bool is_transposed;
    int64_t rows, columns, stride, batch_stride;
    int32_t batches;
    uint32_t alignment;
  };
  /// outputᵀ = rightᵀ × leftᵀ, since bias epilogues work only in column-major order.
  struct Problem {
    auto operator<=>(const Problem&) const = default;

    Operand a, b, c, d;
    /// Zero without a bias, and without GELU.
    uint32_t bias_alignment, gelu_input_alignment;
  };
  using Layout = sherd::cuda::Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  struct Plan {
    sherd::cuda::Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout a, b, c;
    /// The heuristic's choices that have not refused to launch, best first.
    std::vector<cublasLtMatmulHeuristicResult_t> algorithms;
  };

  static Layout describe(const Operand& operand);
  static void set_epilogue_operands(const Plan& plan, const Matmul& product);
  Plan make_plan(const Problem& problem, const Matmul& product) const;

  cudaStream_t stream_;
  sherd::cuda::Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::map<Problem, Plan> plans_;
};

}  // namespace sherd::kernels::cuda
