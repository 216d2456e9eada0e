// Kernels that no op shows whole. The others are checked through their ops, in tests/autograd.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/algebra.h"
#include "kernels/matmul.h"
#include "kernels/random.h"
#include "kernels/update.h"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

using namespace kernels;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kOddSize = 40'003;

Array draw(Distribution distribution, uint64_t key, Range indices) {
  const Tensor values = Tensor::empty({indices.size()}, fp32);
  enqueue(RandomFill{values, distribution, key, indices.begin});
  return Array::of(values);
}

double mean_of(const Array& array) {
  double sum = 0;
  for (const double value : array.values) sum += value;
  return sum / static_cast<double>(array.values.size());
}

TEST_CASE("copies convert between all dtypes and layouts") {
  const Array values = Array::random({3, 67, 211}, 1).map([](double x) { return std::floor(x * 20 + 40); });
  const Array swapped =
      Array::generate({211, 67, 3}, [&](const Shape& at) { return values[{at[2], at[1], at[0]}]; });
  on_each_path([&] {
    for (const DTypeTraits& from : kDTypes) {
      for (const DTypeTraits& to : kDTypes) {
        const Tensor source = values.to_tensor(from.dtype), target = Tensor::empty(swapped.shape, to.dtype);
        enqueue(Copy{source, target.transpose(0, 2)});
        REQUIRE(relative_error(Array::of(target), swapped) == 0);
        REQUIRE(relative_error(Array::of(copy(source.transpose(0, 2), to.dtype)), swapped) == 0);
      }
    }
  });
}

TEST_CASE("a transposed copy keeps subnormal values") {
  const Rank rank;
  for (const DType dtype : {fp32, bf16, fp16}) {
    std::vector<std::byte> bytes(200 * 200 * size_of(dtype));
    for (size_t at = 0; at < bytes.size(); at += size_of(dtype)) bytes[at] = std::byte{1};
    const Tensor copied = dense(Tensor::from_bytes(bytes, {200, 200}, dtype).transpose());
    CHECK(std::ranges::equal(copied.host_bytes(), bytes));
  }
}

TEST_CASE("narrowing rounds to even, overflows to infinity and saturates integers") {
  on_each_path([] {
    const auto through = [](DType dtype, const std::vector<double>& values) {
      return Array::of(Array{{std::ssize(values)}, values}.to_tensor(dtype)).values;
    };
    CHECK(through(bf16, {1 + 0x1p-8, 1 + 3 * 0x1p-8, 1 + 0x1.1p-8}) ==
          std::vector{1.0, 1 + 0x1p-6, 1 + 0x1p-7});
    CHECK(through(fp16, {1 + 0x1p-11, 1 + 3 * 0x1p-11, 1e6, 0x1p-24}) ==
          std::vector{1.0, 1 + 0x1p-9, kInfinity, 0x1p-24});
    CHECK(through(uint8, {-3, 300, 7.9}) == std::vector<double>{0, 255, 7});
    for (const DType dtype : {bf16, fp16}) {
      CHECK(std::isnan(through(dtype, {std::nan("")})[0]));
      CHECK(through(dtype, {-kInfinity})[0] == -kInfinity);
    }
  });
}

TEST_CASE("functions keep NaNs, and reach their limits") {
  on_each_path([] {
    const auto apply = [](UnaryOp op, double x) {
      const Tensor tensor = full({1}, x);
      enqueue(Unary{op, tensor, tensor});
      return to_floats(tensor)[0];
    };
    for (int op = 0; op <= static_cast<int>(UnaryOp::tanh); ++op) {
      INFO("function " << op);
      CHECK(std::isnan(apply(static_cast<UnaryOp>(op), std::nan(""))));
    }
    CHECK(apply(UnaryOp::exp, 1e4) == kInfinity);
    CHECK(apply(UnaryOp::exp, -kInfinity) == 0);
    CHECK(apply(UnaryOp::log, 0) == -kInfinity);
    CHECK(apply(UnaryOp::log, kInfinity) == kInfinity);
    CHECK(std::isnan(apply(UnaryOp::log, -1)));
    CHECK(apply(UnaryOp::tanh, -1e4) == -1);
    for (const UnaryOp op : {UnaryOp::gelu_erf, UnaryOp::gelu_tanh, UnaryOp::silu, UnaryOp::softplus}) {
      CHECK(apply(op, 1e4) == 1e4);
      CHECK(std::abs(apply(op, -1e4)) < 1e-20);
    }
  });
}

TEST_CASE("the exponential is accurate over its whole range") {
  const Array x = Array::generate({kOddSize}, [](const Shape& at) {
    return static_cast<float>(-85.9 + 0.004365 * static_cast<double>(at[0]));
  });
  on_each_path([&] {
    const Tensor tensor = x.to_tensor();
    enqueue(Unary{UnaryOp::exp, tensor, tensor});
    const Array y = Array::of(tensor);
    const Array ratios = Array::generate(x.shape, [&](const Shape& at) { return y[at] / std::exp(x[at]); });
    CHECK(relative_error(ratios, x.map([](double) { return 1.0; })) < 3e-7);
  });
}

TEST_CASE("random values have the right moments, and depend only on key and index") {
  on_each_path([] {
    // Each bound is about five standard errors.
    const Array uniform = draw(Distribution::uniform, 1, {0, kOddSize}),
                other = draw(Distribution::uniform, 2, {0, kOddSize});
    CHECK(std::abs(mean_of(uniform) - 0.5) < 0.007);
    CHECK(std::abs(mean_of(uniform.map([](double x) { return x * x; })) - 1.0 / 3) < 0.007);
    const auto correlation = [&](const Array& with, int64_t lag) {
      return 12 * mean_of(Array::generate({kOddSize - lag}, [&](const Shape& at) {
               return (uniform.values[at[0]] - 0.5) * (with.values[at[0] + lag] - 0.5);
             }));
    };
    CHECK(std::abs(correlation(uniform, 1)) < 0.025);
    CHECK(std::abs(correlation(other, 0)) < 0.025);

    const Array normal = draw(Distribution::normal, 3, {0, kOddSize});
    CHECK(std::abs(mean_of(normal)) < 0.025);
    CHECK(std::abs(mean_of(normal.map([](double x) { return x * x; })) - 1) < 0.035);
    CHECK(std::abs(mean_of(normal.map([](double x) { return x * x * x * x; })) - 3) < 0.25);

    constexpr int64_t kWrap = int64_t{1} << 32;
    const Array across = draw(Distribution::uniform, 1, {kWrap - 3, kWrap + 20});
    CHECK(std::ranges::equal(std::span(across.values).subspan(3),
                             draw(Distribution::uniform, 1, {kWrap, kWrap + 20}).values));
    CHECK(across.values[3] != uniform.values[0]);
  });
}

TEST_CASE("vector norms equal their definition") {
  const Array values = Array::random({kOddSize}, 1);
  on_each_path([&] {
    const auto norm = [](const Tensor& input, double p) {
      const Tensor result = Tensor::empty({}, fp32);
      enqueue(VectorNorms{{input}, result, static_cast<float>(p)});
      return to_floats(result)[0];
    };
    for (const double p : {0.5, 1.0, 2.0, 3.0, 200.0}) {
      const double sum = mean_of(values.map([&](double x) { return std::pow(std::abs(x), p); })) * kOddSize;
      CHECK(std::abs(norm(values.to_tensor(), p) / std::pow(sum, 1 / p) - 1) < tolerance_of(fp32));
    }
    CHECK(norm(values.to_tensor(), kInfinity) == 255.0 / 128);

    const Tensor spoiled = values.to_tensor();
    enqueue(Fill{spoiled.slice(0, {5, 6}), std::nan("")});
    for (const double p : {1.0, 2.0, kInfinity}) {
      CHECK(std::isnan(norm(spoiled, p)));
      CHECK(norm(zeros({0}), p) == 0);
    }
  });
}

TEST_CASE("one kernel takes the norms of many vectors") {
  on_each_path([] {
    VectorNorms norms{.inputs = {Tensor()}, .output = Tensor::empty({120}, fp32)};
    Array expected{{120}, {0}};
    for (int64_t index = 1; index < 120; ++index) {
      const int64_t size = index % 50 == 0 ? 20'000 : 8 * index;
      norms.inputs.push_back(full({size}, -3));
      expected.values.push_back(3 * std::sqrt(size));
    }
    enqueue(norms);
    CHECK(relative_error(Array::of(norms.output), expected) <= tolerance_of(fp32));
  });
}

TEST_CASE("long reductions equal their definition, and may accumulate") {
  for (const Shape& shape :
       {Shape{1, 4099, 5}, Shape{2, 521, 259}, Shape{2, kOddSize, 1}, Shape{1, 4099, 16}}) {
    const Array values = Array::random(shape, 1);
    const Array sums = Array::generate(shape.with(1, 1), [&](const Shape& at) {
      return 1 + sum_of(shape[1], [&](int64_t i) { return values[at.with(1, i)]; });
    });
    on_each_path([&] {
      const Tensor total = full(sums.shape, 1);
      enqueue(Reduce{ReduceOp::sum, values.to_tensor(bf16), {total, true}});
      CHECK(relative_error(Array::of(total), sums) == 0);
    });
  }
}

TEST_CASE("products take a long dimension that fills no whole number of words") {
  constexpr int64_t kLong = 1029;
  for (const auto& [m, n, k] :
       {std::tuple<int64_t, int64_t, int64_t>{kLong, 8, 8}, {8, kLong, 8}, {8, 8, kLong}}) {
    const Array left = Array::random({m, k}, 1), right = Array::random({k, n}, 2),
                bias = Array::random({n}, 3);
    const Array expected = Array::generate({m, n}, [&](const Shape& at) {
      return 1 + bias[at] + sum_of(k, [&](int64_t i) { return left[{at[0], i}] * right[{i, at[1]}]; });
    });
    on_each_path([&] {
      const auto padded = [](const Tensor& matrix, DType dtype) {
        const Tensor room = Tensor::empty(matrix.shape().with(1, round_up(matrix.size(1), 8)), dtype)
                                .slice(1, {0, matrix.size(1)});
        deposit(matrix, {room});
        return room;
      };
      const Tensor output = padded(full({m, n}, 1), fp32);
      enqueue(Matmul{padded(left.to_tensor().transpose(), bf16).transpose(),
                     padded(right.to_tensor().transpose(), bf16).transpose(),
                     bias.to_tensor(bf16),
                     {output, true}});
      CHECK(relative_error(Array::of(output), expected) <= tolerance_of(fp32));
    });
  }
}

TEST_CASE("optimizer updates equal their definitions, within their segments") {
  constexpr int64_t kSize = 8000;
  // More segments than one launch takes, and then a gap and a long one.
  std::vector<UpdateOperands::Segment> segments(100);
  for (int64_t index = 0; index < 100; ++index) segments[index] = {8 * index, 8, 1};
  segments.push_back({1000, kSize - 1000, 1});
  const Array w = Array::random({kSize}, 1), g = Array::random({kSize}, 2), m = Array::random({kSize}, 3);
  const Array v = Array::random({kSize}, 4).map([](double x) { return std::abs(x); });
  const auto update = [&](const Array& before, const std::function<double(const Shape&)>& element) {
    return Array::generate(
        w.shape, [&](const Shape& i) { return i[0] >= 800 && i[0] < 1000 ? before[i] : element(i); });
  };
  const auto is_close = [](const Tensor& actual, const Array& expected) {
    return relative_error(Array::of(actual), expected) < 1e-6;
  };

  const Array new_m = update(m, [&](const Shape& i) { return 0.9 * m[i] + 0.1 * g[i] / 2; });
  const Array new_v = update(v, [&](const Shape& i) { return 0.95 * v[i] + 0.05 * g[i] * g[i] / 4; });
  const Array adamw = update(
      w, [&](const Shape& i) { return 0.99 * w[i] - 0.3 * new_m[i] / (2 * std::sqrt(new_v[i]) + 0.01); });
  const Array velocity = update(m, [&](const Shape& i) { return 0.9 * m[i] + g[i] / 2 + 0.1 * w[i]; });
  on_each_path([&] {
    const auto upload = [](const auto& fields) {
      return Tensor::from_bytes(std::as_bytes(std::span(&fields, 1)), {sizeof fields}, uint8);
    };
    const auto make_operands = [&](const auto& scalars, bool follows_skipped_step) {
      std::array<std::array<float, UpdateOperands::kScalarCount>, 4> rows{};
      std::memcpy(rows[follows_skipped_step ? 3 : 2].data(), &scalars, sizeof scalars);
      return UpdateOperands{
          w.to_tensor(),
          g.to_tensor(),
          w.to_tensor(bf16),
          segments,
          upload(rows),
          upload(StepVerdict{
              .gradient_scale = 0.5, .is_applied = true, .follows_skipped_step = follows_skipped_step})};
    };
    const auto skip_and_apply = [&](auto kernel) {
      const Tensor verdict = std::exchange(kernel.operands.verdict, upload(StepVerdict()));
      enqueue(kernel);
      kernel.operands.verdict = verdict;
      enqueue(kernel);
      CHECK(to_floats(kernel.operands.weight_copy) == to_floats(copy(kernel.operands.weights, bf16)));
      return kernel;
    };
    const auto adam = skip_and_apply(AdamWUpdate{
        make_operands(AdamWScalars{0.99, 0.1, 0.05, 0.3, 2, 0.01}, false), m.to_tensor(), v.to_tensor()});
    const auto heavy =
        skip_and_apply(SgdUpdate{make_operands(SgdScalars{0.3, 0.9, 0.1}, true), m.to_tensor()});
    const auto plain = skip_and_apply(SgdUpdate{make_operands(SgdScalars{0.3, 0, 0}, false)});
    CHECK(is_close(adam.operands.weights, adamw));
    CHECK(is_close(adam.mean, new_m));
    CHECK(is_close(adam.variance, new_v));
    CHECK(is_close(heavy.velocity, velocity));
    CHECK(is_close(heavy.operands.weights,
                   update(w, [&](const Shape& i) { return w[i] - 0.3 * velocity[i]; })));
    CHECK(is_close(plain.operands.weights, update(w, [&](const Shape& i) { return w[i] - 0.15 * g[i]; })));
  });
}

}  // namespace
}  // namespace sherd::test
