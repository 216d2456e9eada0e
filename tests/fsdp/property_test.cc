// Sharded equals unsharded for random trees of modules. For more cases, run the tests with:
//   --test_filter='random*' --test_env=RC_PARAMS='seed=2 max_success=20000'

#include <rapidcheck.h>

#include <array>
#include <cstdlib>

#include "tests/fsdp/harness.h"

namespace sherd::test {
namespace {

/// Shrinks towards zero, so each choice lists its plainest case first.
int below(int limit) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, limit)); }
bool one_in(int chances) { return below(chances) == chances - 1; }

using Forward = Variable (*)(Tree&, const Variable&);

Spec draw_leaf() {
  switch (below(8)) {
    case 3:
    case 4: return tied(1 + below(2), dense(8, 8));
    case 5: return normalised(8, {.synchronised = true, .epsilon = 0.5});
    case 6: return function([](Tree&, const Variable& x) { return x - mean(all_gather(x).rows, {0}) / 2; });
    case 7: return function([](Tree&, const Variable& x) { return x; }, {}, {{3}});
    default: return dense(8, 8);
  }
}

Spec draw_tree(int depth) {
  static const std::vector<Forward> joins{
      [](Tree& m, const Variable& x) { return m[1](m[0](x)); },
      [](Tree& m, const Variable& x) { return (m[0](x) + m[1](x)) / 2; },
      [](Tree& m, const Variable& x) { return m[0](m[1](m[0](x))); },
      [](Tree& m, const Variable& x) { return (x + m[0](m[0](x)) + m[1](x)) / 3; },
      [](Tree& m, const Variable& x) {
        Variable kept = m[0](x);
        m[1](kept);
        return kept;
      },
      [](Tree& m, const Variable& x) { return m[1].forward(m[0](x)); },
      [](Tree& m, const Variable& x) { return m[1](detach(m[0](x))) * tanh(x); },
      [](Tree& m, const Variable& x) {
        const std::vector<Parameter> others = m[1].parameters();
        return others.empty() ? m[0](x) : m[0](x) + mean(others.front());
      },
  };
  Spec spec;
  if (depth == 0 || below(4) == 0) {
    spec = draw_leaf();
  } else {
    spec.forward = joins[below(static_cast<int>(joins.size()))];
    for (int child = 0; child < 2; ++child) spec.children.push_back(draw_tree(depth - 1));
  }
  if (one_in(10)) spec = frozen(spec);
  for (int layer = below(3); layer > 0; --layer) spec = one_in(2) ? C(spec) : U(spec);
  return spec;
}

struct Program {
  void operator()(const Step& s) const {
    for (int batch = 0; batch < micro_batches; ++batch) {
      Variable total = s.model(s.input(batch));
      for (int pass = 1; pass < passes; ++pass) {
        const Variable output = s.model(is_chained ? total : s.input(10 * pass + batch));
        if (pass != dropped) total = (total + output) / 2;
      }
      if (defers && batch == 0) {
        const auto no_sync = s.fsdp.no_sync();
        backward(s.loss(total, batch), {.keep_graph = goes_twice});
      } else {
        backward(s.loss(total, batch), {.keep_graph = goes_twice});
      }
      if (goes_twice) backward(s.loss(total, 50));
    }
  }

  int micro_batches, passes, dropped;
  bool is_chained, defers, goes_twice;
};

Setup draw_setup() {
  Setup setup{.world_size = std::array{1, 2, 2, 3, 3, 4, 5, 8}[below(8)]};
  setup.fsdp.sharding = static_cast<Sharding>(below(4));
  if (setup.world_size % 2 == 0 && one_in(3)) setup.fsdp.group_size = 2;
  setup.fsdp.flatten = !one_in(4);
  if (one_in(3)) setup.fsdp.fp32_units = wrap_each<BatchNorm>();
  setup.fsdp.waiting_bytes = std::array{0, 1, 4000}[below(3)];
  setup.uses_adamw = one_in(2);
  setup.rank = one_in(4) ? stressed(1, below(1000)) : RankOptions{.threads = 1, .timeout_seconds = 60};
  setup.looks_inside = !one_in(4);
  return setup;
}

TEST_CASE("random trees of modules train as one unsharded process does") {
  // Three steps through up to a hundred layers carry rounding further than the hand-made scenarios do.
  constexpr double kTolerance = 1e-4;
  setenv("RC_PARAMS", "seed=1 max_success=300", /*overwrite=*/0);
  CHECK(rc::check([&] {
    const Spec trunk = draw_tree(3), head = one_in(2) ? U(dense(8, 8)) : dense(8, 8);
    const Program program{1 + below(2), 1 + below(3), below(3), one_in(3), one_in(4), one_in(5)};
    const Scenario scenario{"", chain({trunk, head}), program};
    const Setup setup = draw_setup();
    const auto [error, where] = difference(train_sharded(scenario, setup), train_reference(scenario, setup));
    RC_LOG() << "the worst is " << where;
    RC_ASSERT(error <= kTolerance);
  }));
}

}  // namespace
}  // namespace sherd::test
