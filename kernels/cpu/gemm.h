#pragma once

#include "kernels/cpu/elements.h"

namespace sherd::kernels {

/// A matrix whose rows, or if `is_transposed` whose columns, are contiguous and `stride` elements apart.
struct Matrix {
  Elements first;
  int64_t rows;
  int64_t columns;
  int64_t stride;
  bool is_transposed = false;

  Matrix transposed() const { return {first, columns, rows, stride, !is_transposed}; }
  /// For a matrix that is not transposed.
  Elements row(int64_t index) const { return first + index * stride; }
  Matrix block(Range some_rows, Range some_columns) const {
    if (is_transposed) return transposed().block(some_columns, some_rows).transposed();
    return {row(some_rows.begin) + some_columns.begin, some_rows.size(), some_columns.size(), stride};
  }
  Matrix slice(Range some_rows) const { return block(some_rows, {0, columns}); }
};

/// oneDNN offers two ways to multiply.
enum class GemmRoute : uint8_t {
  /// A matmul primitive where oneDNN has a fast one for this CPU and dtype, and otherwise sgemm.
  fastest,
  /// Any matmul primitive that oneDNN offers, so that tests reach this route on any CPU.
  primitive,
  /// sgemm, on blocks widened to fp32.
  sgemm,
};

struct GemmOptions {
  bool accumulate = false;
  Elements bias;
  GemmRoute route = GemmRoute::fastest;
};

/// Whether this CPU multiplies the dtype in hardware.
bool has_native_gemm(DType dtype);

/// output = left × right, on all threads that the caller has. The output is not transposed.
void gemm(const Matrix& left, const Matrix& right, const Matrix& output, const GemmOptions& options = {});

}  // namespace sherd::kernels
