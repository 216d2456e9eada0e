#pragma once

#include "kernels/kernel.h"

// The operands of these kernels have one shape, and any strides. An output may be one of the inputs.
namespace sherd::kernels {

/// Converts between any two dtypes. Integers saturate.
struct Copy {
  Tensor input, output;

  Access access() const { return {{input}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Sets every element, of any dtype.
struct Fill {
  Tensor output;
  double value = 0;

  Access access() const { return {{}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

enum class UnaryOp : uint8_t {
  abs,
  exp,
  gelu_erf,
  gelu_tanh,
  log,
  relu,
  sigmoid,
  silu,
  softplus,
  sqrt,
  tanh
};

struct Unary {
  UnaryOp op;
  Tensor input, output;

  Access access() const { return {{input}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct UnaryBackward {
  UnaryOp op;
  Tensor input, d_output, d_input;
  /// If defined, fp32 [last size], which gets the sum of the rows of a contiguous `d_input`.
  Tensor row_sum;

  Access access() const { return {{input, d_output}, {d_input, row_sum}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Comparisons give 1 or 0.
enum class BinaryOp : uint8_t { add, subtract, multiply, divide, maximum, equal, greater };

struct Binary {
  BinaryOp op;
  Tensor left, right, output;

  Access access() const { return {{left, right}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// silu(gate) * up.
struct Swiglu {
  Tensor gate, up, output;

  Access access() const { return {{gate, up}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

struct SwigluBackward {
  Tensor gate, up, d_output, d_gate, d_up;

  Access access() const { return {{gate, up, d_output}, {d_gate, d_up}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
