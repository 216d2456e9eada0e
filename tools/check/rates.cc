#include <cmath>

#include "autograd/backward.h"
#include "autograd/ops.h"
#include "kernels/algebra.h"
#include "kernels/matmul.h"
#include "testing/collectives.h"
#include "tools/check/finding.h"
#include "train/peak_rate.h"

namespace sherd {
namespace {

constexpr double kLongEnoughSeconds = 0.02;
constexpr int kRepeats = 3;

struct Work {
  std::function<void()> run;
  /// Operations or bytes.
  int64_t amount;
};

/// Doubles the size until the work takes long enough to time, so that it suits any device.
std::string rate_of(Rank& rank, std::string_view unit, int64_t largest,
                    const std::function<Work(int64_t size)>& make) {
  for (int64_t size = 1;; size *= 2) {
    const Work work = make(size);
    work.run();
    rank.synchronize();
    rank.communicator().barrier("starting a clock");
    const double taken = best_seconds(rank, 1, [&] {
      for (int repeat = 0; repeat < kRepeats; ++repeat) work.run();
    });
    const double seconds = worst_of_ranks(rank, "a time", taken) / kRepeats;
    if (seconds >= kLongEnoughSeconds || size >= largest)
      return fmt::format("{:.1f} G{}/s", static_cast<double>(work.amount) / seconds / 1e9, unit);
  }
}

/// Zeros would run faster than real data, since they draw less power.
Variable noise(const Shape& shape, DType dtype) {
  return Variable::leaf(kernels::dense(kernels::random_normal(shape), dtype));
}

Work multiplying(int64_t size, DType dtype) {
  const int64_t side = 64 * size;
  const Tensor square = noise({side, side}, dtype).tensor();
  const kernels::Matmul product{square, square.transpose(), {}, {Tensor::empty_like(square)}};
  return {[=] { kernels::enqueue(product); }, 2 * side * side * side};
}

Work attending(int64_t size, DType dtype) {
  constexpr int64_t kHeadSize = 64;
  const int64_t length = std::min<int64_t>(64 * size, 1024), heads = std::max<int64_t>(size / 16, 1);
  const Tensor qkv = noise({2, length, 3 * heads * kHeadSize}, dtype).tensor();
  return {[=] { backward(sum(attention(Variable::leaf(qkv), {.heads = heads}))); },
          2 * heads * 6 * length * length * kHeadSize};
}

Work convolving(int64_t size, DType dtype) {
  constexpr int64_t kChannels = 128, kSide = 4;
  const Variable images = noise({size, kSide, kSide, kChannels}, dtype),
                 weight = noise({kChannels, kChannels, 3, 3}, dtype);
  return {[=] { convolution(images, weight, {.padding = 1}); }, 2 * images.shape().numel() * 9 * kChannels};
}

/// An op that reads a matrix, and writes one.
Work streaming(int64_t size, DType dtype,
               const std::function<Variable(const Variable&, const Variable&)>& op) {
  constexpr int64_t kWidth = 1024;
  const Variable x = noise({16 * size, kWidth}, dtype), weight = noise({kWidth}, dtype);
  return {[=] { op(x, weight); }, 2 * x.tensor().bytes()};
}

}  // namespace

void measure_kernels(Rank& rank, const Report& report) {
  const DType dtype = kernels::has_native_matmul(bf16) ? bf16 : fp32;
  const auto measure = [&](std::string_view name, DType type, std::string_view unit, int64_t largest,
                           const auto& make) {
    Finding finding{.name = fmt::format("{}, {}", name, type)};
    try {
      finding.rate = rate_of(rank, unit, largest, [&](int64_t size) { return make(size, type); });
    } catch (const Error& error) {
      if (rank.world_size() > 1) throw;  // the other ranks are in another collective
      finding = {.name = finding.name, .error = INFINITY, .detail = error.what()};
    }
    report(finding);
  };
  measure("matmul", fp32, "FLOP", 128, multiplying);
  if (dtype != fp32) measure("matmul", dtype, "FLOP", 128, multiplying);
  measure("causal attention and its backward", dtype, "FLOP", 2048, attending);
  measure("convolution", dtype, "FLOP", 16384, convolving);
  const auto stream = [&](std::string_view name, Variable (*op)(const Variable&, const Variable&)) {
    measure(name, dtype, "B", 4096, [&](int64_t size, DType type) { return streaming(size, type, op); });
  };
  stream("rms_norm", [](const Variable& x, const Variable& weight) { return rms_norm(x, weight); });
  stream("gelu_tanh", [](const Variable& x, const Variable& /*weight*/) { return gelu_tanh(x); });
  stream("softmax", [](const Variable& x, const Variable& /*weight*/) { return softmax(x); });
  stream("dropout", [](const Variable& x, const Variable& /*weight*/) { return dropout(x, 0.1); });
}

void check_and_measure_collectives(Rank& rank, const Report& report) {
  const int ranks = rank.world_size();
  double error = 0;
  for (const int64_t block : {1, 77, 1'000'003 / ranks})
    error = std::max(error, test::collectives_error(rank, block));
  report({"all-gather, reduce-scatter and broadcast", worst_of_ranks(rank, "collectives", error)});
  if (ranks == 1) return;

  Communicator& communicator = rank.communicator();
  const auto measure = [&](const std::string& name,
                           const std::function<void(const Tensor&, const Tensor&)>& move) {
    const auto make = [&](int64_t size) {
      const Tensor block = kernels::zeros({round_up(16384 * size / ranks, 64)}),
                   whole = kernels::zeros({block.numel() * ranks});
      return Work{[=] { move(whole, block); }, whole.bytes()};
    };
    report({.name = name + ", of the whole buffer", .rate = rate_of(rank, "B", 4096, make)});
  };
  measure("all-gather",
          [&](const Tensor& whole, const Tensor& /*block*/) { communicator.all_gather("a rate", whole); });
  measure("reduce-scatter", [&](const Tensor& whole, const Tensor& block) {
    communicator.reduce_scatter("a rate", whole, block, kernels::rank_order_sum(fp32, 1, false));
  });
  measure("broadcast",
          [&](const Tensor& whole, const Tensor& /*block*/) { communicator.broadcast("a rate", whole, 0); });
}

}  // namespace sherd
