// Times ops on one core. `of_limit` is the share of the core's peak arithmetic, or of the rate at which it
// copies memory, which an op whose tensors fit the cache can pass.

#include <benchmark/benchmark.h>

#include "autograd/backward.h"
#include "autograd/ops.h"
#include "autograd/record.h"
#include "kernels/algebra.h"
#include "tools/bench/limits.h"

namespace sherd::bench {
namespace {

using Variables = const std::vector<Variable>&;

struct Case {
  std::string name;
  std::vector<Shape> inputs;
  std::function<Variable(Variables)> op;
  /// Of the forward; the backward counts as twice that. Zero for an op that memory limits.
  int64_t flops = 0;
};

Case linear_case(int64_t rows, int64_t inputs, int64_t outputs) {
  return {fmt::format("linear/{}x{}x{}", rows, inputs, outputs),
          {{rows, inputs}, {outputs, inputs}},
          [](Variables x) { return linear(x[0], x[1]); },
          2 * rows * inputs * outputs};
}

Case attention_case(int64_t batch, int64_t length, int64_t heads, int64_t kv_heads, int64_t size) {
  return {fmt::format("attention/{}x{}x{}:{}x{}", batch, length, heads, kv_heads, size),
          {{batch, length, (heads + 2 * kv_heads) * size}},
          [=](Variables x) { return attention(x[0], {.heads = heads, .kv_heads = kv_heads}); },
          2 * batch * heads * length * length * size};
}

Case convolution_case(int64_t side, int64_t channels, int64_t stride) {
  constexpr int64_t kImages = 16;
  return {fmt::format("convolution/{0}x{0}x{1}:{2}", side, channels, stride),
          {{kImages, side, side, channels}, {channels, channels, 3, 3}},
          [=](Variables x) { return convolution(x[0], x[1], {stride, 1}); },
          2 * kImages * (side / stride) * (side / stride) * 9 * channels * channels};
}

std::vector<Case> all_cases() {
  const Shape rows{1024, 3072}, row{3072};
  return {linear_case(1024, 192, 1024),
          linear_case(1024, 768, 3072),
          linear_case(1000, 1111, 777),
          linear_case(512, 768, 50257),
          attention_case(4, 256, 6, 2, 32),
          attention_case(1, 1024, 12, 12, 64),
          attention_case(1, 2048, 9, 3, 64),
          attention_case(3, 333, 4, 4, 128),
          convolution_case(56, 64, 1),
          convolution_case(14, 256, 2),
          convolution_case(7, 512, 1),
          convolution_case(3, 512, 1),
          {"add", {rows, rows}, [](Variables x) { return x[0] + x[1]; }},
          {"gelu_tanh", {rows}, [](Variables x) { return gelu_tanh(x[0]); }},
          {"swiglu", {rows}, [](Variables x) { return swiglu(x[0]); }},
          {"softmax", {rows}, [](Variables x) { return softmax(x[0]); }},
          {"dropout", {rows}, [](Variables x) { return dropout(x[0], 0.1); }},
          {"layer_norm", {rows, row, row}, [](Variables x) { return layer_norm(x[0], x[1], x[2]); }},
          {"transpose", {rows}, [](Variables x) { return reshape(transpose(x[0]), {-1}); }}};
}

// These two stand in for the rest of a graph, and cost nothing.

Variable source(const Tensor& value) {
  return record("source", value, {Variable::leaf(value)}, [](Gradients& /*g*/) {});
}

Variable sink(const Variable& output, const Tensor& gradient) {
  return record("sink", kernels::zeros({}), {output}, [=](Gradients& g) { g.add(0, gradient); });
}

void time_case(benchmark::State& state, const Case& subject, DType dtype, bool with_backward) {
  std::vector<Tensor> inputs;
  int64_t bytes = 0;
  for (const Shape& shape : subject.inputs) {
    inputs.push_back(kernels::dense(kernels::random_normal(shape), dtype));
    bytes += inputs.back().bytes();
  }
  const Tensor example = subject.op({inputs.begin(), inputs.end()}).tensor();
  bytes += example.bytes();
  for ([[maybe_unused]] const auto iteration : state) {
    std::vector<Variable> variables(inputs.begin(), inputs.end());
    if (with_backward) std::ranges::transform(inputs, variables.begin(), source);
    const Variable output = subject.op(variables);
    if (with_backward) backward(sink(output, example));
  }

  const bool is_arithmetic = subject.flops > 0;
  const double amount = static_cast<double>(is_arithmetic ? subject.flops : bytes) * (with_backward ? 3 : 1) *
                        static_cast<double>(state.iterations());
  const double limit = is_arithmetic ? peak_flops(dtype) : peak_bytes_per_second();
  state.counters[is_arithmetic ? "FLOP" : "bytes"] = {amount, benchmark::Counter::kIsRate};
  state.counters["of_limit"] = {amount / limit, benchmark::Counter::kIsRate};
}

}  // namespace
}  // namespace sherd::bench

int main(int argc, char** argv) {
  using namespace sherd;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const Rank rank({.threads = 1, .device = Device::cpu});
  benchmark::AddCustomContext("memory", fmt::format("{:.1f} GB/s", bench::peak_bytes_per_second() / 1e9));
  for (const DType dtype : {bf16, fp32}) {
    benchmark::AddCustomContext(fmt::format("peak {}", dtype),
                                fmt::format("{:.0f} GFLOP/s", bench::peak_flops(dtype) / 1e9));
    for (const bench::Case& subject : bench::all_cases()) {
      for (const bool both : {false, true}) {
        benchmark::RegisterBenchmark(fmt::format("{}/{}/{}", subject.name, dtype, both ? "both" : "forward"),
                                     bench::time_case, subject, dtype, both)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}
