// With NVIDIA's own frontend. Its validation needs no GPU, only to be told which one it would be.

#include "kernels/cuda/cudnn_calls.h"
#include "tests/support/testing.h"

namespace {
int pretended_major = 9;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" cudaError_t __wrap_cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

extern "C" cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->major = pretended_major;
  return cudaSuccess;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sherd::test {
namespace {

using namespace kernels;
using namespace kernels::cuda;

std::array<std::string, 2> objections_to(const AttentionSpec& spec, DType dtype, Range sequences,
                                         Range query_heads, bool deterministic) {
  const Tensor qkv = Tensor::empty({2, 100, (spec.heads + 2 * spec.kv_heads) * spec.head_size}, dtype);
  const Tensor output = Tensor::empty({2, 100, spec.heads * spec.head_size}, dtype);
  const Tensor statistics = Tensor::empty({2, 100, spec.heads}, fp32), number = Tensor::empty({1}, int64);
  const AttentionPiece piece{sequences, query_heads, number, number};
  return {cudnn_objection_to(call_for(Attention{spec, qkv, output, statistics}, piece)),
          cudnn_objection_to(
              call_for(AttentionBackward{spec, qkv, output, statistics, output, qkv}, piece, deterministic))};
}

TEST_CASE("the frontend accepts every kind of attention graph") {
  const Rank rank({.device = Device::cpu});
  for (const int major : {8, 9, 10}) {
    pretended_major = major;
    for (int variant = 0; variant < 64; ++variant) {
      const auto has = [&](int bit) { return (variant >> bit & 1) != 0; };
      const AttentionSpec spec{has(0) ? 14 : 2, 2, 64, 0.125, has(1), {has(2) ? 0.1F : 0}};
      const auto [forward, backward] = objections_to(spec, has(3) ? bf16 : fp16, {has(4) ? 1 : 0, 2},
                                                     {has(4) ? spec.heads - 1 : 0, spec.heads}, has(5));
      INFO("compute capability " << major << ", variant " << variant << ": " << forward << backward);
      CHECK(forward.empty());
      CHECK(backward.empty() != (major == 10 && has(2) && has(5)));  // which then runs in sherd's own tiles
    }
  }
  check_contains(objections_to({2, 2, 264, 1}, bf16, {0, 2}, {0, 2}, true)[1], {"hidden_dim"});
}

TEST_CASE("the frontend accepts every kind of convolution graph") {
  const Rank rank({.device = Device::cpu});
  for (const CudnnOp op :
       {CudnnOp::convolution, CudnnOp::convolution_backward_input, CudnnOp::convolution_backward_weight}) {
    for (const DType dtype : {fp32, bf16, fp16}) {
      for (const int64_t groups : {1, 3}) {
        const CudnnCall call = call_for(op, {2, 3, groups}, Tensor::empty({2, 32, 30, 3}, dtype),
                                        Tensor::empty({12, 7, 7, 3 / groups}, dtype),
                                        Tensor::empty({2, 16, 15, 12}, dtype), true);
        CHECK(call.operands[0].strides() == Shape{32 * 30 * 3, 1, 30 * 3, 3});
        CHECK(cudnn_objection_to(call).empty());
      }
    }
  }
}

}  // namespace
}  // namespace sherd::test
