#include <algorithm>
#include <cmath>

#include "autograd/backward.h"
#include "autograd/record.h"
#include "testing/op_families.h"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

TEST_CASE("ops and their gradients equal their references", "[ops]") {
  const auto check_op = [](const std::string& name, const std::vector<Shape>& inputs, const Op& op,
                           const Reference& reference) {
    const OpCheck check(inputs, op, reference);
    on_each_path([&] {
      for (const DType dtype : {fp32, bf16, fp16}) {
        const std::vector<double> errors = check.errors(dtype);
        for (size_t i = 0; i < errors.size(); ++i) {
          INFO(fmt::format("{} of {} in {}: {}", name, inputs.front(), dtype,
                           i == 0 ? "the result" : fmt::format("gradient {}", i - 1)));
          CHECK(errors[i] <= tolerance_of(dtype));
        }
      }
    });
  };
  for (const OpFamily& family : all_ops()) {
    DYNAMIC_SECTION(family.name) { family.check(check_op); }
  }
}

TEST_CASE("dropout drops its share, and scales the rest") {
  const Array mask = first_dropout_mask({33'001}, 0.25);
  const auto dropped = std::ranges::count(mask.values, 0);
  CHECK(std::abs(dropped - 8250) < 400);
  CHECK(std::ranges::count(mask.values, 4.0F / 3) + dropped == 33'001);
}

TEST_CASE("attention's backward drops what its forward dropped") {
  on_each_path([] {
    CHECK(attention_dropout_error({3, 32, 4}) <= tolerance_of(fp16));
    CHECK(attention_dropout_error({2, 72, 2}, 0.1) <= tolerance_of(fp16));
  });
}

/// One head of one element, at 150 positions. Every query is 1, and the last key is the highest.
std::vector<float> rising_keys() {
  std::vector<float> qkv;
  for (int key = 1; key <= 150; ++key)
    qkv.insert(qkv.end(), {1, static_cast<float>(key), 0.5F * static_cast<float>(key)});
  return qkv;
}

TEST_CASE("attention picks the highest of vast scores exactly, forward and backward") {
  on_each_path([] {
    for (const double scale : {1e4, 3e6, 7e11}) {
      const Variable qkv = Variable::leaf(Tensor::from(rising_keys(), {1, 150, 3}));
      const Variable output = attention(qkv, {.heads = 1, .scale = scale});
      backward(sum(output));
      CHECK(output.to_floats() == slice(qkv, 2, {2, 3}).to_floats());
      CHECK(kernels::to_floats(qkv.gradient().slice(2, {2, 3})) == std::vector<float>(150, 1));
    }
  });
}

TEST_CASE("attention passes on a query, key or value that is not finite") {
  on_each_path([] {
    for (const float fault : {std::nanf(""), HUGE_VALF}) {
      for (const int at : {3 * 70, 3 * 70 + 1, 3 * 70 + 2}) {
        std::vector<float> qkv = rising_keys();
        qkv[at] = fault;
        for (const DType dtype : {fp32, bf16}) {
          const Variable input = cast(Tensor::from(qkv, {1, 150, 3}), dtype);
          CHECK(!std::isfinite(attention(input, {.heads = 1}).to_floats()[70]));
        }
      }
    }
  });
}

TEST_CASE("attention is right where all scores are very low") {
  const Rank rank(stressed());
  CHECK(measure_low_score_attention_error() <= tolerance_of(bf16));
}

TEST_CASE("rope works in place only on a tensor that nothing else refers to") {
  const Rank rank;
  const Tensor table = rope_table(rope_frequencies(4, 100), 3);
  const Array values = Array::random({1, 3, 8}, 1);
  Variable input = values.to_tensor();
  const std::byte* const address = input.tensor().data();
  const std::vector<float> expected = rope(input, table, 1).to_floats();
  CHECK(Array::of(input.tensor()).values == values.values);
  const Variable rotated = rope(std::move(input), table, 1);
  CHECK(rotated.tensor().data() == address);
  CHECK(rotated.to_floats() == expected);
}

TEST_CASE("of equal maxima in a window, the first gets the gradient") {
  const Rank rank(stressed());
  const Variable equal = Variable::leaf(kernels::full({1, 2, 2, 1}, 3, bf16));
  backward(sum(max_pool(equal, {2})));
  CHECK(kernels::to_floats(equal.gradient()) == std::vector<float>{1, 0, 0, 0});
}

TEST_CASE("ops name the shapes that do not fit") {
  const Rank rank;
  const Variable a = Array::random({2, 3}, 0).to_tensor(), b = Array::random({4}, 0).to_tensor();
  check_contains(error_of([&] { a + b; }), {"[2, 3]", "[4]"});
  check_contains(error_of([&] { matmul(a, a); }), {"matmul", "[2, 3]"});
  check_contains(error_of([&] { linear(b, a); }), {"linear", "[4]", "[2, 3]"});
  check_contains(error_of([&] { rms_norm(a, b); }), {"norm", "[3]", "[4]"});
  check_contains(error_of([&] { mean_squared_error(a, slice(a, 1, {0, 1})); }), {"[2, 3]", "[2, 1]"});
  check_contains(error_of([&] { embedding(a, Tensor::from<int32_t>({2}, {1})).to_floats(); }),
                 {"index 2", "2 entries"});
  check_contains(error_of([&] { embedding(a, Tensor::from<int64_t>({int64_t{1} << 32}, {1})).to_floats(); }),
                 {"outside"});
  check_contains(
      error_of([&] { cross_entropy(a, Tensor::from<int32_t>({0, -1}, {2})).value().local_mean(); }),
      {"target -1", "3 classes"});
  check_contains(error_of([&] { dropout(a, 1); }), {"below 1"});
}

TEST_CASE("the fused head's loss is the same deferred, under NoGrad and unfused") {
  const Rank rank(stressed());
  const Variable hidden = Variable::leaf(Array::random({9, 5}, 1).to_tensor()),
                 weight = Array::random({11, 5}, 2).to_tensor();
  const Tensor targets =
      Tensor::from(std::vector<int32_t>{0, 7, 3, kIgnoredTarget, 6, 2, 9, 5, kIgnoredTarget}, {9});
  const LossValue plain = cross_entropy(linear(hidden, weight), targets).value();
  CHECK(Array::of(plain.weight).values[0] == 7);

  const Loss deferred = linear_cross_entropy(hidden, weight, targets);
  check_contains(error_of([&] { deferred.value(); }), {"backward()"});
  CHECK(std::abs(backward(deferred * 2).local_mean() / plain.local_mean() - 2) < 1e-6);
  const NoGrad no_grad;
  CHECK(std::abs(linear_cross_entropy(hidden, weight, targets).value().local_mean() / plain.local_mean() -
                 1) < 1e-6);
}

TEST_CASE("running statistics follow the batch, far from zero too, but not an empty or broken one") {
  on_each_path([] {
    const Array x = Array::random({1103, 31}, 1).map([](double value) { return value + 1000; });
    const RunningStatistics statistics{kernels::full({31}, 0.5), kernels::full({31}, 2)};
    const Tensor ones = kernels::full({31}, 1);
    for (const Tensor& batch :
         {kernels::zeros({0, 31}), x.to_tensor(), kernels::full({2, 31}, std::nan(""))}) {
      batch_norm(batch, ones, ones, statistics, {.momentum = 0.25});
    }
    const Moments batch(x);
    CHECK(relative_error(Array::of(statistics.mean),
                         batch.mean.map([](double mean) { return 0.375 + mean / 4; })) < 1e-6);
    CHECK(relative_error(Array::of(statistics.variance),
                         batch.variance.map([](double v) { return 1.5 + v * 1103 / 1102 / 4; })) < 1e-6);
  });
}

TEST_CASE("all_gather returns each rank the sum of all gradients for its rows, even if it used none") {
  const auto gradients = on_ranks(3, [](Rank& rank) {
    const Variable x = Variable::leaf(kernels::full({2 - rank.index()}, rank.index() + 1));  // 1 1 | 2 |
    const Variable all = all_gather(x).rows;
    // The second rank's loss reaches the gather, but gives it no gradient.
    const Variable reached = record("nothing", all.tensor(), {all}, [](Gradients&) {});
    backward(sum(square(rank.index() == 1 ? reached : all)));
    return kernels::to_floats(x.gradient());
  });
  CHECK(gradients == std::vector<std::vector<float>>{{4, 4}, {8}, {}});
}

}  // namespace
}  // namespace sherd::test
