#include "autograd/backward.h"

#include <cmath>

#include "autograd/checkpoint.h"
#include "autograd/ops.h"
#include "autograd/record.h"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

Variable leaf(const Shape& shape, uint64_t seed = 0) {
  return Variable::leaf(Array::random(shape, seed).to_tensor());
}
Variable number(double value) { return Variable::leaf(kernels::full({}, value)); }
double slope_of(const Variable& scalar_leaf) { return Array::of(scalar_leaf.gradient()).values[0]; }

/// The identity, which runs `action` in backward.
Variable in_backward(const Variable& x, const std::function<void()>& action) {
  return record("probe", x.tensor(), {x}, [action](Gradients& g) {
    action();
    g.add(0, g.of_output());
  });
}

TEST_CASE("a second backward needs a kept graph") {
  const Rank rank(stressed());
  const Variable x = number(3), y = x * x;
  backward(y, {.keep_graph = true});
  backward(y);
  CHECK(slope_of(x) == 12);
  check_contains(error_of([&] { backward(y); }), {"keep_graph", "multiply"});
  check_contains(error_of([&] { backward(detach(y)); }), {"nothing that needs a gradient"});
  check_contains(error_of([&] { backward(leaf({2})); }), {"one number", "[2]"});
}

TEST_CASE("a long chain neither recurses nor leaks") {
  Rank rank;
  {
    const Variable x = number(1);
    Variable y = x;
    for (int i = 0; i < 200'000; ++i) y = reshape(y, {});
    backward(y);
    CHECK(slope_of(x) == 1);
  }
  CHECK(rank.allocator()->usage().held == 0);
}

TEST_CASE("final callbacks run once, in order, when backward ends or throws") {
  const Rank rank;
  for (const bool throws : {false, true}) {
    std::string log;
    const auto queue = [&](
                           const std::string& name, const std::function<void()>& then = [] {}) {
      RunningBackward::current().queue_final_callback([&log, name, then](const LossValue* loss) {
        log += name + (loss != nullptr ? "+" : "-");
        then();
      });
    };
    const Variable first = in_backward(number(1), [&] {
      log += "end ";
      require(!throws, "broken");
    });
    const auto inner = [&](const Variable& x) { return in_backward(x, [&] { queue("b"); }); };
    const Variable middle = checkpointed([&](const Variable& x) { return checkpointed(inner, x); }, first);
    const Variable last = in_backward(middle, [&] { queue("a", [&] { queue("c"); }); });
    CHECK(error_of([&] { backward(last); }) == (throws ? "broken" : "nothing was thrown"));
    CHECK(log == (throws ? "end a-b-c-" : "end a+b+c+"));
  }
}

TEST_CASE("terms are each divided by their own weight over all ranks") {
  const auto results = on_ranks(2, [](Rank& rank) {
    const Variable x = number(1);
    const Loss loss = Loss(x * 6, rank.index() == 0 ? 1 : 3) +
                      0.5 * Loss(x * 20, rank.index() == 0 ? 10 : 0) + Loss(x * 0, 0);
    const double mean = backward(loss).global_mean();
    return std::pair(mean, slope_of(x));
  });
  // 12 / 4 + 0.5 * 40 / 10, and the gradients are those of a sum with the first term's weight.
  CHECK(results[0].first == 5);
  CHECK(results[0].second + results[1].second == 5 * 4);
}

TEST_CASE("a checkpoint gives the same bits, whatever goes in and out") {
  const auto run = [](bool is_checkpointed) {
    const Rank rank(stressed());
    const auto maybe = [&](const auto& function, const auto&... args) {
      return is_checkpointed ? checkpointed(function, args...) : function(args...);
    };
    const Variable x = leaf({4, 33}, 1), weight = leaf({33, 33}, 2), captured = tanh(weight);
    Variable escaped;
    const auto layer = [&](const Variable& input) { return dropout(tanh(linear(input, captured)), 0.5); };
    const auto block = [&](const std::vector<Variable>& inputs, int repeats) {
      Variable y = inputs[0] * inputs[1];
      for (int i = 0; i < repeats; ++i) y = maybe(layer, y);
      if (!is_recomputing()) escaped = y;
      return std::tuple(exp(y), std::string("text"), sigmoid(y));
    };
    const auto [first, text, unused] = maybe(block, std::vector{x, x}, 2);
    const Variable early = escaped, second = std::get<0>(maybe(block, std::vector{x, x}, 2));
    const Variable loss = sum(first * second) + sum(square(early));
    backward(loss, {.keep_graph = true});
    backward(loss);
    CHECK(first.to_floats() != second.to_floats());
    return std::vector{first.to_floats(), kernels::to_floats(x.gradient()),
                       kernels::to_floats(weight.gradient()), dropout(x, 0.5).to_floats()};
  };
  CHECK(run(true) == run(false));
}

TEST_CASE("a checkpoint keeps only its arguments") {
  Rank rank;
  const Variable x = leaf({1024});
  const auto deep = [](Variable y) {
    for (int i = 0; i < 10; ++i) y = tanh(y);
    return y;
  };
  const auto twice = [&](const Variable& y) { return checkpointed(deep, checkpointed(deep, y)); };
  const Variable y = checkpointed(twice, x);
  CHECK(rank.allocator()->usage().held == 2 * x.tensor().bytes());
  backward(sum(y));
  CHECK(rank.allocator()->usage().peak < 18 * x.tensor().bytes());  // one inner half at a time
}

TEST_CASE("a checkpoint's results can have a backward each") {
  const Rank rank(stressed());
  const Variable x = number(3);
  const auto [a, b] = checkpointed([](const Variable& y) { return std::pair(y * y, y * 5); }, x);
  backward(a);
  backward(b);
  CHECK(slope_of(x) == 11);
}

TEST_CASE("a recomputation that differs is an error") {
  const Rank rank;
  for (const auto& [later_depth, cause] :
       {std::pair{1, "now is the end"}, {3, "was the end"}, {-2, "now is exp [5]"}}) {
    int depth = 2;
    const auto function = [&](Variable y) {
      for (int i = 0; i < std::abs(depth); ++i) y = depth > 0 ? tanh(y) : exp(y);
      return y;
    };
    const Variable loss = sum(checkpointed(function, leaf({5})));
    depth = later_depth;
    check_contains(error_of([&] { backward(loss); }), {"recomputation differs", cause});
  }
}

TEST_CASE("what a checkpoint does only in its first run leaves its gradient alone") {
  const Rank rank({.device = Device::cpu});
  const Variable other = Array::random({2, 5, 24}, 1).to_tensor();
  const auto attend = [](const Variable& x) { return attention(x, {.heads = 2}); };
  const auto block = [&](const Variable& x) {
    if (!is_recomputing()) attend(other);
    const Tensor offset = computed_once(
        [&] { return kernels::multiply(computed_once([&] { return attend(other).tensor(); }), 2.0); });
    return sum(square(attend(x) + offset));
  };
  const Tensor values = Array::random({2, 5, 24}, 2).to_tensor();
  const Variable plain = Variable::leaf(values), recomputed = Variable::leaf(values);
  backward(block(plain));
  backward(checkpointed(block, recomputed));
  CHECK(Array::of(recomputed.gradient()).values == Array::of(plain.gradient()).values);
}

TEST_CASE("of its results with a residual, a checkpoint keeps only the last") {
  Rank rank({.device = Device::cpu});
  const Tensor weight = Array::random({64, 64}, 1).to_tensor();
  const auto add_twice = [&](const Variable& x) {
    const Variable stream = linear(tanh(x), weight, {}, WeightLayout::output_major, x);
    return linear(tanh(stream), weight, {}, WeightLayout::output_major, stream);
  };
  const Variable plain = leaf({4, 64}), recomputed = leaf({4, 64});
  backward(sum(add_twice(plain)));
  const int64_t before = rank.allocator()->usage().held;
  const Variable result = checkpointed(add_twice, recomputed);
  CHECK(rank.allocator()->usage().held - before == result.tensor().bytes());
  backward(sum(result));
  CHECK(Array::of(recomputed.gradient()).values == Array::of(plain.gradient()).values);
}

TEST_CASE("a checkpoint around many blocks keeps no more than around one, and gives the same gradient") {
  Rank rank({.device = Device::cpu});
  const Tensor weight = Array::random({24, 8}, 1).to_tensor(), x = Array::random({2, 5, 24}, 2).to_tensor();
  const auto blocks = [&](Variable stream, int depth) {
    for (int block = 0; block < depth; ++block)
      stream = linear(attention(stream, {.heads = 2}), weight, {}, WeightLayout::output_major, stream);
    return sum(stream);
  };
  const auto run = [&](int depth, bool recomputes) {
    const Variable input = Variable::leaf(x);
    const Variable total = recomputes ? checkpointed(blocks, input, depth) : blocks(input, depth);
    const int64_t held = rank.allocator()->usage().held;
    backward(total);
    return std::pair(held, Array::of(input.gradient()).values);
  };
  CHECK(run(4, true).first == run(1, true).first);
  CHECK(run(4, true).second == run(4, false).second);
}

}  // namespace
}  // namespace sherd::test
