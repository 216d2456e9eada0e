#include <utility>

#include "kernels/cpu/targets.h"
#include "kernels/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sherd::kernels::HWY_NAMESPACE {
namespace {

/// Calls `body(operands, chunk)` over all elements.
template <class Body>
void map(std::initializer_list<Tensor> inputs, std::initializer_list<Tensor> outputs, Body body) {
  for_each_run(inputs, outputs, [=](Run run) HWY_ATTR {
    const auto operands = run.operands;
    for_each_chunk(run.count, [&](Chunk chunk) HWY_ATTR { body(operands, chunk); });
  });
}

using Operands = const decltype(Run::operands)&;

void unary(const Unary& kernel) {
  with_constant<UnaryOp::tanh>(kernel.op, [&]<class Op>(Op) HWY_ATTR {
    map({kernel.input}, {kernel.output}, [](Operands x, Chunk chunk) HWY_ATTR {
      store(x[1], chunk, curve<Op::value>(load(x[0], chunk)).value);
    });
  });
}

void unary_backward(const UnaryBackward& kernel) {
  with_constant<UnaryOp::tanh>(kernel.op, [&]<class Op>(Op) HWY_ATTR {
    map({kernel.input, kernel.d_output}, {kernel.d_input}, [](Operands x, Chunk chunk) HWY_ATTR {
      store(x[2], chunk, curve<Op::value>(load(x[0], chunk)).slope * load(x[1], chunk));
    });
  });
  if (kernel.row_sum) make_row_sum(kernel.d_input, {kernel.row_sum}).run_on_cpu();
}

void binary(const Binary& kernel) {
  with_constant<BinaryOp::greater>(kernel.op, [&]<class Op>(Op) HWY_ATTR {
    map({kernel.left, kernel.right}, {kernel.output}, [](Operands x, Chunk chunk) HWY_ATTR {
      store(x[2], chunk, combine<Op::value>(load(x[0], chunk), load(x[1], chunk)));
    });
  });
}

void swiglu(const Swiglu& kernel) {
  map({kernel.gate, kernel.up}, {kernel.output}, [](Operands x, Chunk chunk) HWY_ATTR {
    store(x[2], chunk, silu(load(x[0], chunk)).value * load(x[1], chunk));
  });
}

void swiglu_backward(const SwigluBackward& kernel) {
  map({kernel.gate, kernel.up, kernel.d_output}, {kernel.d_gate, kernel.d_up},
      [](Operands x, Chunk chunk) HWY_ATTR {
        const Curve gate = silu(load(x[0], chunk));
        const Real d_output = load(x[2], chunk);
        store(x[3], chunk, d_output * load(x[1], chunk) * gate.slope);
        store(x[4], chunk, d_output * gate.value);
      });
}

}  // namespace
}  // namespace sherd::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sherd::kernels {

SHERD_CPU_KERNEL(Unary, unary)
SHERD_CPU_KERNEL(UnaryBackward, unary_backward)
SHERD_CPU_KERNEL(Binary, binary)
SHERD_CPU_KERNEL(Swiglu, swiglu)
SHERD_CPU_KERNEL(SwigluBackward, swiglu_backward)

}  // namespace sherd::kernels
#endif
