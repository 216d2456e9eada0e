// Which implementation each kernel selects, and what happens when a vendor's library refuses a call.

#include <map>
#include <set>

#include "autograd/backward.h"
#include "kernels/algebra.h"
#include "kernels/convolution.h"
#include "testing/op_families.h"
#include "tests/emulator/emulator.h"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

using emulator::With;
using Paths = std::set<std::string>;

/// By kernel name.
std::map<std::string, Paths> collect_paths(Rank& rank, const std::function<void()>& work) {
  rank.trace().start(nullptr);
  work();
  std::map<std::string, Paths> paths;
  for (const Trace::Entry& entry : rank.trace().take()) paths[entry.name].insert(entry.path);
  rank.trace().stop();
  return paths;
}

void check_families(const std::set<std::string>& names, DType dtype) {
  for (const OpFamily& family : all_ops()) {
    if (!names.contains(family.name)) continue;
    family.check([&](const std::string& name, const std::vector<Shape>& inputs, const Op& op,
                     const Reference& reference) {
      INFO(fmt::format("{} of {}", name, inputs.front()));
      CHECK(std::ranges::max(OpCheck(inputs, op, reference).errors(dtype)) <= tolerance_of(dtype));
    });
  }
}

/// A GPU whose cuDNN workspace may hold `count` heads of up to 128 positions.
emulator::Settings fit_heads(int64_t count) {
  return {.memory_bytes = count * 128 * (int64_t{2} * 128 * 128)};
}

TEST_CASE("the op tests reach the specialized and the general path of each hot kernel") {
  Rank rank;
  const auto paths = collect_paths(rank, [] {
    for (const OpFamily& family : all_ops()) {
      if (family.name == "attention") continue;
      family.check([](const std::string& /*name*/, const std::vector<Shape>& shapes, const Op& op,
                      const Reference& /*reference*/) {
        std::vector<Variable> inputs;
        inputs.reserve(shapes.size());
        for (const Shape& shape : shapes) inputs.push_back(Variable::leaf(kernels::zeros(shape, bf16)));
        backward(sum(op(inputs)));
      });
    }
  });
  for (const char* kernel : {"BatchNorm",
                             "BatchNormBackward",
                             "BatchNormBackwardSums",
                             "Binary",
                             "ChannelMoments",
                             "Copy",
                             "CrossEntropy",
                             "Dropout",
                             "Embedding",
                             "EmbeddingBackward",
                             "Norm",
                             "NormBackward",
                             "NormRope",
                             "NormRopeBackward",
                             "Reduce",
                             "Rope",
                             "Softmax",
                             "SoftmaxBackward",
                             "Swiglu",
                             "SwigluBackward",
                             "Unary",
                             "UnaryBackward"}) {
    INFO(kernel);
    CHECK(paths.at(kernel).contains("specialized"));
    CHECK(paths.at(kernel).contains("general"));
  }
  CHECK(paths.at("Matmul").contains("cuBLASLt with GELU"));
}

TEST_CASE("a matmul that cuBLASLt refuses to launch runs in tiles") {
  const With machine({.matmuls_fail_to_launch = true});
  Rank rank;
  const auto paths =
      collect_paths(rank, [] { check_families({"matrix products", "fused linear layers"}, bf16); });
  CHECK(paths.at("Matmul").contains("tiled"));
  CHECK(!paths.at("Matmul").contains("cuBLASLt"));
}

TEST_CASE("a convolution that cuDNN declines in bf16 runs in fp32") {
  const With machine({.rejects_16_bit_convolutions = true});
  const Rank rank;
  const int64_t before = emulator::counts().cudnn_launches;
  check_families({"convolution"}, bf16);
  CHECK(emulator::counts().cudnn_launches > before);
}

TEST_CASE("a convolution's weight gradient is not rounded to the dtype of its operands") {
  const Rank rank;
  const Tensor d_weight = Tensor::empty({1, 1, 1, 1}, fp32), ones = kernels::full({1, 1, 257, 1}, 1, bf16);
  kernels::enqueue(kernels::ConvolutionBackwardWeight{{}, ones, ones, {d_weight}});
  CHECK(Array::of(d_weight).values[0] == 257);  // 256 in bf16
}

TEST_CASE(
    "attention builds no plan whose workspace is too large, and splits a group of query heads if it must") {
  const Array qkv = Array::random({3, 33, int64_t{10 + 2 * 2} * 8}, 1);
  const auto differentiate = [&](const emulator::Settings& settings, DType dtype, double dropout) {
    const With machine(settings);
    const Rank rank({.exact_memory = true});
    const Variable input = Variable::leaf(qkv.to_tensor(dtype));
    backward(sum(square(attention(input, {.heads = 10, .kv_heads = 2, .dropout = dropout}))));
    return Array::of(input.gradient());
  };
  const Array expected = differentiate({}, fp32, 0);
  for (const auto& [head_count, piece_count] : {std::pair{1, 30}, {2, 18}, {5, 6}, {20, 2}, {30, 1}}) {
    INFO(head_count);
    const emulator::Counts before = emulator::counts();
    CHECK(relative_error(differentiate(fit_heads(head_count), fp16, 0), expected) <= tolerance_of(fp16));
    CHECK(emulator::counts().cudnn_launches - before.cudnn_launches == 1 + piece_count);
    CHECK(emulator::counts().planned_workspace_bytes - before.planned_workspace_bytes <=
          int64_t{2} * head_count * 2 * 128 * 128);
    // With dropout the forward goes in pieces too, whose statistics may start anywhere at this odd length.
    CHECK(relative_error(differentiate(fit_heads(head_count), fp16, 1e-9), expected) <= tolerance_of(fp16));
  }
}

TEST_CASE("attention's dropout has its rate, in pieces too, and runs in tiles where cuDNN's would not") {
  const auto count_launches = [](const emulator::Settings& settings, double rate, bool deterministic = true) {
    const With machine(settings);
    const Rank rank({.deterministic = deterministic, .exact_memory = true});
    const int64_t before = emulator::counts().cudnn_launches;
    CHECK(attention_dropout_error({2, 64 + 8, 4}, rate) <= tolerance_of(fp16));
    return emulator::counts().cudnn_launches - before;
  };
  CHECK(count_launches({}, 0.1) == 2);
  CHECK(count_launches(fit_heads(2), 0.1) == 2 * 4);
  CHECK(count_launches({.major = 10}, 0.25) == 0);
  CHECK(count_launches({.major = 10}, 0.25, false) == 2);
  CHECK(count_launches({.major = 10}, 0.1, false) == 0);
}

TEST_CASE("attention avoids cuDNN's overflow on very low scores, in the versions that have it") {
  for (const int64_t version : {91900, 92600}) {
    const With machine({.cudnn_version = version});
    Rank rank;
    const int64_t before = emulator::counts().cudnn_launches;
    CHECK(measure_low_score_attention_error() <= tolerance_of(bf16));
    CHECK(emulator::counts().cudnn_launches - before == (version < 92600 ? 3 : 4));
  }
}

}  // namespace
}  // namespace sherd::test
