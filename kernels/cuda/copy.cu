#include "kernels/cuda/map.cuh"

namespace sherd::kernels {
namespace cuda {
namespace {

SHERD_FORMULA double load_any(Elements from, int64_t at) {
  switch (from.dtype) {
    case int32: return from.as<int32_t>()[at];
    case int64: return static_cast<double>(from.as<int64_t>()[at]);
    case uint8: return from.as<uint8_t>()[at];
    default: return load_one(from, at);
  }
}

SHERD_FORMULA void store_any(Elements to, int64_t at, double x) {
  switch (to.dtype) {
    case int32: to.as<int32_t>()[at] = saturate<int32_t>(x); break;
    case int64: to.as<int64_t>()[at] = saturate<int64_t>(x); break;
    case uint8: to.as<uint8_t>()[at] = saturate<uint8_t>(x); break;
    default: store_one(to, at, static_cast<float>(x));
  }
}

SHERD_FORMULA int64_t place_of(const Operand& operand, int lane) {
  return operand.chunk.at + lane * operand.chunk.stride;
}

struct CopyFloats {
  static constexpr int kInputs = 1, kOutputs = 1;
  template <class Output>
  static SHERD_FORMULA Reals<1> apply(const Reals<1>& x) {
    return x;
  }
};

struct CopyAny {
  SHERD_FORMULA void operator()(const Operand* x) const {
    const Elements from = x[0].elements, to = x[1].elements;
    for (int lane = 0; lane < x[0].chunk.count; ++lane) {
      if (from.dtype == int64 && to.dtype == int64) {  // a double would lose bits
        to.as<int64_t>()[place_of(x[1], lane)] = from.as<int64_t>()[place_of(x[0], lane)];
      } else {
        store_any(to, place_of(x[1], lane), load_any(from, place_of(x[0], lane)));
      }
    }
  }
};

struct FillWith {
  SHERD_FORMULA void operator()(const Operand* x) const {
    if (is_floating(x[0].elements.dtype)) {
      store(x[0], static_cast<float>(value));
      return;
    }
    for (int lane = 0; lane < x[0].chunk.count; ++lane) store_any(x[0].elements, place_of(x[0], lane), value);
  }

  double value;
};

}  // namespace
}  // namespace cuda

void Copy::run_on_cuda(GpuQueue& queue) const {
  if (is_floating(input.dtype()) && is_floating(output.dtype())) {
    cuda::map<cuda::CopyFloats, /*Converts=*/true>(queue, {input, output});
  } else {
    cuda::for_each_operand_chunk(queue, cuda::CopyAny(), std::array{input, output});
  }
}

void Fill::run_on_cuda(GpuQueue& queue) const {
  cuda::for_each_operand_chunk(queue, cuda::FillWith{value}, std::array{output});
}

}  // namespace sherd::kernels
