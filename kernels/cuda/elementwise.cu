#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/map.cuh"

namespace sherd::kernels {
namespace cuda {
namespace {

template <UnaryOp Op>
struct UnaryValue {
  static constexpr int kInputs = 1, kOutputs = 1;
  template <class Output>
  static SHERD_FORMULA Reals<1> apply(const Reals<1>& x) {
    return {evaluate_curve<Op, Output>(x[0]).value};
  }
};

template <UnaryOp Op>
struct UnaryGradient {
  static constexpr int kInputs = 2, kOutputs = 1;
  template <class Output>
  static SHERD_FORMULA Reals<1> apply(const Reals<2>& x) {
    const auto& [input, d_output] = x;
    return {evaluate_curve<Op, Output>(input).slope * d_output};
  }
};

/// A term of `reduce_columns` that also stores the gradient.
template <UnaryOp Op, class E>
struct UnaryGradientTerm {
  static constexpr int kRowsInFlight = 32 / sizeof(Packed<E>);

  SHERD_FORMULA std::array<Packed<E>, 2> fetch(Chunk element) const {
    return {load_packed(input, element), load_packed(d_output, element)};
  }
  SHERD_FORMULA Pair finish(Chunk element, const std::array<Packed<E>, 2>& packed) const {
    const Real gradient = UnaryGradient<Op>::template apply<E>({unpack(packed[0]), unpack(packed[1])})[0];
    store(d_input, element, gradient);
    return {gradient, 0.0F};
  }

  E input, d_output, d_input;
};

template <UnaryOp Op>
void run_unary_backward(GpuQueue& queue, const UnaryBackward& kernel) {
  const auto run_unfused = [&] {
    map<UnaryGradient<Op>>(queue, {kernel.input, kernel.d_output, kernel.d_input});
    if (kernel.row_sum) make_row_sum(kernel.d_input, {kernel.row_sum}).run_on_cuda(queue);
  };
  if (!kernel.row_sum || !kernel.input.is_contiguous() || !kernel.d_output.is_contiguous())
    return run_unfused();
  dispatch_path(find_specialized_dtype({kernel.input, kernel.d_output, kernel.d_input}), [&]<class E>(E) {
    if constexpr (kIsSpecialized<E>) {
      reduce_columns<ReduceOp::sum, 1>(
          queue, make_row_sum(kernel.d_input, {}).input.shape(),
          UnaryGradientTerm<Op, E>{kernel.input, kernel.d_output, kernel.d_input}, {kernel.row_sum});
    } else {
      run_unfused();
    }
  });
}

template <BinaryOp Op>
struct BinaryValue {
  static constexpr int kInputs = 2, kOutputs = 1;
  template <class Output>
  static SHERD_FORMULA Reals<1> apply(const Reals<2>& x) {
    return {combine<Op>(x[0], x[1])};
  }
};

struct SwigluValue {
  static constexpr int kInputs = 2, kOutputs = 1;
  template <class Output>
  static SHERD_FORMULA Reals<1> apply(const Reals<2>& x) {
    const auto& [gate, up] = x;
    return {evaluate_curve<UnaryOp::silu, Output>(gate).value * up};
  }
};

struct SwigluGradients {
  static constexpr int kInputs = 3, kOutputs = 2;
  template <class Output>
  static SHERD_FORMULA Reals<2> apply(const Reals<3>& x) {
    const auto& [input, up, d_output] = x;
    const Curve gate = evaluate_curve<UnaryOp::silu, Output>(input);
    return {d_output * up * gate.slope, d_output * gate.value};
  }
};

}  // namespace
}  // namespace cuda

void Unary::run_on_cuda(GpuQueue& queue) const {
  with_constant<UnaryOp::tanh>(
      op, [&]<class Op>(Op) { cuda::map<cuda::UnaryValue<Op::value>>(queue, {input, output}); });
}

void UnaryBackward::run_on_cuda(GpuQueue& queue) const {
  with_constant<UnaryOp::tanh>(op, [&]<class Op>(Op) { cuda::run_unary_backward<Op::value>(queue, *this); });
}

void Binary::run_on_cuda(GpuQueue& queue) const {
  with_constant<BinaryOp::greater>(
      op, [&]<class Op>(Op) { cuda::map<cuda::BinaryValue<Op::value>>(queue, {left, right, output}); });
}

void Swiglu::run_on_cuda(GpuQueue& queue) const { cuda::map<cuda::SwigluValue>(queue, {gate, up, output}); }

void SwigluBackward::run_on_cuda(GpuQueue& queue) const {
  cuda::map<cuda::SwigluGradients>(queue, {gate, up, d_output, d_gate, d_up});
}

}  // namespace sherd::kernels
