#include "kernels/matmul.h"

#include "kernels/cuda/cublas.h"
#include "kernels/cuda/tiled_matmul.h"
#include "kernels/elementwise.h"

namespace sherd::kernels {
namespace {

/// The fastest kernels need every contiguous dimension to fill whole 16-byte words. Where a long one does
/// not, such as a vocabulary of 50,257, its last few elements get a small product of their own.
bool split_ragged(const Matmul& whole, GpuQueue& queue) {
  constexpr int64_t kWord = 8, kWorthSplitting = 1024;
  const Tensor &left = whole.left, &right = whole.right, &bias = whole.bias, &addend = whole.addend;
  const Destination& output = whole.output;
  const MatrixLayout a = layout_of(left), b = layout_of(right), c = layout_of(output.tensor);
  if (left.dtype() == fp32 || a.stride % kWord != 0 || b.stride % kWord != 0 || c.stride % kWord != 0)
    return false;
  const auto split = [](int64_t size, const auto& multiply) {
    if (size < kWorthSplitting || size % kWord == 0) return false;
    multiply(Range{0, size - size % kWord});
    multiply(Range{size - size % kWord, size});
    return true;
  };
  const auto slice = [](const Tensor& tensor, int dim, Range part) {
    return tensor ? tensor.slice(dim, part) : tensor;
  };
  const auto some_rows = [&](Range part) {
    Matmul{left.slice(-2, part),
           right,
           bias,
           {output.tensor.slice(-2, part), output.accumulate},
           slice(addend, -2, part)}
        .run_on_cuda(queue);
  };
  const auto some_columns = [&](Range part) {
    Matmul{left,
           right.slice(-1, part),
           slice(bias, 0, part),
           {output.tensor.slice(-1, part), output.accumulate},
           slice(addend, -1, part)}
        .run_on_cuda(queue);
  };
  const auto some_terms = [&](Range part) {
    Matmul product = part.begin == 0 ? whole : Matmul{.output = {output.tensor, true}};
    product.left = left.slice(-1, part);
    product.right = right.slice(-2, part);
    product.run_on_cuda(queue);
  };
  return split(right.size(-1), some_columns) || (a.is_transposed && split(left.size(-2), some_rows)) ||
         ((!a.is_transposed || b.is_transposed) && split(left.size(-1), some_terms));
}

/// Writes the bias and the addend to the output, with no product. Returns false if there are neither.
bool write_offsets(const Matmul& product, GpuQueue& queue) {
  const Tensor& result = product.output.tensor;
  const Tensor base = product.output.accumulate ? result : product.addend;
  const Tensor bias = product.bias ? product.bias.expand(result.shape()) : Tensor();
  if (bias && base) {
    Binary{BinaryOp::add, base, bias, result}.run_on_cuda(queue);
  } else if (bias || product.addend) {
    Copy{bias ? bias : base, result}.run_on_cuda(queue);
  }
  return bias || base;
}

}  // namespace

void Matmul::run_on_cuda(GpuQueue& queue) const {
  const Tensor& result = output.tensor;
  if (result.numel() == 0) return;
  auto& cublas = sherd::cuda::Queue::of(queue).library<cuda::Cublas>();
  const bool has_terms = left.size(-1) > 0;
  if (gelu_output) {
    // cuBLASLt does not say how accurate its GELU is, and its second output needs aligned rows.
    const bool suits_epilogue =
        result.dtype() != fp32 && result.ndim() == 2 && layout_of(result).stride % 8 == 0;
    if (has_terms && suits_epilogue && cublas.try_run(*this)) return;
    Matmul{left, right, bias, output, addend}.run_on_cuda(queue);
    Unary{UnaryOp::gelu_tanh, result, gelu_output}.run_on_cuda(queue);
    return;
  }
  if (split_ragged(*this, queue) || (has_terms && cublas.try_run(*this))) return;

  // There is nothing to multiply, or no algorithm has this epilogue.
  if (!write_offsets(*this, queue)) Fill{result, 0}.run_on_cuda(queue);
  if (has_terms && !((bias || addend) && cublas.try_run({left, right, {}, {result, true}})))
    cuda::accumulate_product_in_tiles(queue, left, right, result);
}

}  // namespace sherd::kernels
