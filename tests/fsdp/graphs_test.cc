// Sharded equals unsharded, whatever the shape of the graph.

#include <bit>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <thread>

#include "kernels/algebra.h"
#include "models/layers.h"
#include "tests/fsdp/harness.h"

namespace sherd::test {
namespace {

const Spec& layer() {
  static const Spec spec = dense(8, 8);
  return spec;
}

/// An embedding of 16 entries, which each row's first value chooses from.
Spec lookup() {
  const auto forward = [](Tree& m, const Variable& x) {
    return embedding(m.weight(), kernels::copy((select(x, 1, 0) * 4 + 8).tensor(), int32));
  };
  return function(forward, {}, {{16, 8}});
}

Spec with_adapter(int64_t width) {
  return U(C(function([](Tree& m, const Variable& x) { return m[0](x) + m[2](m[1](x)); },
                      {frozen(dense(width, width)), dense(width, 2), dense(2, width)})));
}

/// Independent passes through the model, into one loss.
auto passes(int count) {
  return [count](const Step& s) {
    Variable total = s.model(s.input());
    for (int view = 1; view < count; ++view) total = total + s.model(s.input(view));
    backward(s.loss(total / count));
  };
}

void run_twice_chained(const Step& s) { backward(s.loss(s.model(s.model(s.input())))); }

std::vector<Scenario> founding_cases() {
  const Spec all_wrapped = chain({U(dense(8, 4)), U(dense(4, 16)), U(dense(16, 4)), U(dense(4, 8))});
  return {
      {"a checkpointed block called twice", chain({layer(), U(C(repeated(2, layer()))), layer()}), passes(2)},
      {"U(C(m)), three passes", U(C(layer())), passes(3)},
      {"U(C(m, U(m), m)), three passes", U(C(chain({layer(), U(layer()), layer()}))), passes(3)},
      {"U(C(a), ..., C(z)), three passes", U(repeated(4, C(layer()))), passes(3)},
      {"a root whose children are all wrapped", all_wrapped},
      {"the same, checkpointed", C(all_wrapped), passes(2)},
      {"the same, under two empty levels", U(U(all_wrapped))},
      {"the same, with the root bypassed", all_wrapped,
       [](const Step& s) { backward(s.loss(s.model[3](s.model[2](s.model[1](s.model[0](s.input())))))); }},
  };
}

std::vector<Scenario> other_shapes() {
  const Spec stack = repeated(3, U(C(layer())));
  const Spec adapted = with_adapter(8);
  return {
      {"three passes, one thrown away", stack,
       [](const Step& s) {
         const Variable a = s.model(s.input(0)), dropped = s.model(s.input(1)), b = s.model(s.input(2));
         backward(s.loss(a * b));
       }},
      {"a stack run on its own output", repeated(8, U(C(layer()))), run_twice_chained},
      {"a unit applied to its own output four times", chain({U(layer())}),
       [](const Step& s) { backward(s.loss(s.model[0](s.model[0](s.model[0](s.model[0](s.input())))))); }},
      {"C(U(a), U(b))", C(chain({U(layer()), U(layer())})), passes(2)},
      {"C(C(U(a)), U(b))", C(chain({C(U(layer())), U(layer())})), passes(2)},
      {"encoders in turn, and a unit that returns its input",
       chain({U(layer()), U(layer()), U(function([](Tree&, const Variable& x) { return x; }, {}, {{3, 3}}))}),
       [](const Step& s) { backward(s.loss(s.model[2](s.model[s.number % 2](s.input())))); }},
      {"two heads, the loss from one", chain({U(layer()), U(layer()), U(layer())}),
       [](const Step& s) {
         const Variable features = s.model[0](s.input()), used = s.model[1](features),
                        unused = s.model[2](features);
         backward(s.loss(used));
       }},
      {"frozen blocks with adapters", chain({U(frozen(lookup())), adapted, U(C(frozen(layer()))), adapted})},
      {"one forward kept for two backwards", stack,
       [](const Step& s) {
         const Variable y = s.model(s.input());
         backward(s.loss(y, 0), {.keep_graph = true});
         s.note_gradients("first");
         backward(s.loss(y, 1));
       }},
      {"two forwards, then two backwards", stack,
       [](const Step& s) {
         const Variable a = s.model(s.input(0)), b = s.model(s.input(1));
         backward(s.loss(a, 0));
         s.note_gradients("first");
         backward(s.loss(b, 1));
       }},
      {"a frozen reference model as a second root", stack,
       [stack](const Step& s) {
         Tree reference(frozen(stack), s.world_size == 1);
         const Fsdp second(Rank::current(), reference, {.wrap = wrap_marked()});
         backward(s.loss(reference(s.model(s.input())) - reference(s.input(1))));
       }},
      {"a method called directly, and a parent that reads a child's weight",
       C(function(
           [](Tree& m, const Variable& x) {
             return matmul(m[0].forward(x), transpose(m[1].weight())) * m[0].weight(1);
           },
           {U(layer()), U(layer())})),
       passes(2)},
      {"a weight tied across units",
       chain({U(tied(1, layer())), U(chain({U(layer()), U(C(tied(1, layer())))}))}), passes(2)},
      {"parameters smaller than the world",
       chain({U(layer()),
              U(function(
                  [](Tree& m, const Variable& x) { return x * m.weight(0) + m.weight(1) * sum(m.weight(2)); },
                  {}, {{}, {1}, {3}, {0}}))})},
      {"an evaluation that skips a unit", stack,
       [](const Step& s) {
         backward(s.loss(s.model(s.input())));
         const NoGrad no_grad;
         s.model[2](s.model[0](s.input(1)));
       }},
      {"terms with different weights", stack,
       [](const Step& s) {
         const Variable y = s.model(s.input());
         backward(s.loss(y) + 0.3 * s.loss(slice(y, 1, {0, 3}), 1));
       }},
  };
}

TEST_CASE("the founding cases train as one unsharded process does", "[emulated]") {
  for (const Scenario& scenario : founding_cases()) {
    check_equal(scenario);
    check_equal(scenario, {.fsdp = {.precision = bf16}, .uses_adamw = true});
  }
}

TEST_CASE("an all-wrapped root counts its backward once, and waits for a slow optimizer",
          "[emulated][quick]") {
  for (Scenario scenario : {founding_cases()[4], founding_cases()[5], founding_cases()[6]}) {
    scenario.run = [run = scenario.run](const Step& s) {
      run(s);
      Rank::current().stream().enqueue([] { return Access(); },
                                       [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
    };
    const Setup setup{3, {.precision = bf16}, true, {.threads = 1, .stress = Delays{0, 2000}}, false};
    check_equal(scenario, setup);
    // The root's final callback adds the loss's weight, which is 7 rows of 8.
    CHECK(train_sharded(scenario, setup).values.at("step 3 weight").values[0] == 56);
  }
}

TEST_CASE("one batch and eight micro-batches give the same step") {
  const auto in_parts = [](int parts) {
    return Scenario{"", repeated(3, U(C(layer()))), [=](const Step& s) {
                      for (int part = 0; part < parts; ++part) {
                        const Step piece{
                            {s.fsdp, s.number, s.rank + part * s.world_size, s.world_size * parts}, s.model};
                        backward(piece.loss(s.model(piece.input())));
                      }
                    }};
  };
  for (const int world_size : {1, 2, 3, 8}) {
    CHECK(difference(train_sharded(in_parts(8), {world_size}), train_reference(in_parts(1), {})).first <=
          tolerance_of(fp32));
  }
}

TEST_CASE("any shape of graph trains as one unsharded process does") {
  for (const Scenario& scenario : other_shapes()) {
    check_equal(scenario, {.uses_adamw = true});
    check_equal(scenario, {.fsdp = {.waiting_bytes = 1}});  // nothing may wait for a later pass
  }
}

TEST_CASE("full sharding, grad-op and replication give the same bits") {
  for (const auto& scenarios : {founding_cases(), other_shapes()}) {
    for (const Scenario& scenario : scenarios) {
      INFO(scenario.name);
      const auto train = [&](Sharding sharding) {
        return train_sharded(scenario, {3, {.precision = bf16, .sharding = sharding}, true});
      };
      const Outcome full = train(Sharding::full);
      CHECK(difference(train(Sharding::none), full).first == 0);
      CHECK(difference(train(Sharding::grad_op), full).first == 0);
    }
  }
}

TEST_CASE("hybrid sharding, per-parameter buffers and options for each unit change nothing",
          "[emulated][quick]") {
  const auto each_its_own = [](const Module& module, UnitOptions& unit) {
    unit.group_size = module.own_parameters().empty() ? 3 : 2;
    unit.flatten = module.children().empty();
  };
  for (const FsdpOptions& options : std::vector<FsdpOptions>{{.sharding = Sharding::hybrid, .group_size = 2},
                                                             {.sharding = Sharding::grad_op, .group_size = 3},
                                                             {.flatten = false},
                                                             {.customise = each_its_own},
                                                             {.fp32_units = wrap_each<Tree>()}}) {
    for (const Scenario& scenario : {founding_cases()[2], other_shapes()[7], other_shapes()[13]}) {
      INFO(scenario.name);
      const Setup setup{6, options, true};
      CHECK(
          difference(train_sharded(scenario, setup), train_reference(scenario, {.uses_adamw = true})).first <=
          tolerance_of(fp32));
    }
  }
}

TEST_CASE("gradients may travel in a narrow dtype, divided first") {
  const Scenario scenario = founding_cases()[0];
  const Outcome expected = train_reference(scenario, {});
  for (const DType dtype : {bf16, fp16}) {
    for (const std::optional<DivideFactors> divide : {std::optional<DivideFactors>(), {{1, 6}}, {{6, 1}}}) {
      const double error =
          difference(
              train_sharded(scenario, {6, {.precision = {fp32, dtype}, .group_size = 3, .divide = divide}}),
              expected)
              .first;
      CHECK(error <= tolerance_of(dtype));
      CHECK(error > tolerance_of(fp32));
    }
  }
  CHECK(DivideFactors::balanced(8).pre == 4);
  CHECK(DivideFactors::balanced(6).pre == 2);
  CHECK(DivideFactors::balanced(3).post == 3);
  check_contains(error_of([&] { train_sharded(scenario, {2, {.divide = {{2, 2}}}}); }),
                 {"multiply to the world size"});
}

TEST_CASE("every mix of no_sync and sync gives the same step") {
  const auto micro_batches = [](unsigned deferred) {
    return Scenario{
        "", chain({U(layer()), U(C(layer())), U(layer())}), [=](const Step& s) {
          for (int view = 0; view < 4; ++view) {
            // The last leaves a unit out, which must be reduced all the same.
            const auto run = [&] {
              backward(s.loss(view < 3 ? s.model(s.input(view)) : s.model[1](s.input(view)), view));
            };
            if ((deferred >> view & 1) != 0) {
              const auto no_sync = s.fsdp.no_sync();
              run();
            } else {
              run();
            }
          }
        }};
  };
  const Outcome expected = train_reference(micro_batches(0), {.looks_inside = false});
  for (unsigned deferred = 0; deferred < 16; ++deferred) {
    for (const int world_size : {1, 2, 3, 8}) {
      const Outcome outcome =
          train_sharded(micro_batches(deferred), {.world_size = world_size, .looks_inside = false});
      CHECK(difference(outcome, expected).first <= tolerance_of(fp32));
      if (world_size > 1)
        CHECK(outcome.collectives.reduce_scatters ==
              3 * std::popcount(~deferred & 7) + (deferred < 8 ? 1 : 0));
    }
  }
}

TEST_CASE("inputs that go through the modules together need no more collectives than one") {
  const auto together = [](int count) {
    return Scenario{"together", repeated(4, U(C(layer()))), [=](const Step& s) {
                      std::vector<Variable> views;
                      views.reserve(count);
                      for (int view = 0; view < count; ++view) views.push_back(s.input(view));
                      const ModuleList<Tree> blocks{s.model[0], s.model[1], s.model[2], s.model[3]};
                      backward(s.loss(concatenate(forward_together(blocks, views), 1)));
                    }};
  };
  check_equal(together(3));
  const CollectiveCounts one = train_sharded(together(1), {2}).collectives,
                         eight = train_sharded(together(8), {2}).collectives;
  CHECK(eight.all_gathers == one.all_gathers);
  CHECK(eight.reduce_scatters == one.reduce_scatters);
}

TEST_CASE("an all-gather inside a model takes its place in the sequence") {
  const auto centred = [](Tree& m, const Variable& x) {
    return m[0](x) - mean(all_gather(tanh(x)).rows, {0});
  };
  check_equal({"centred on the global batch",
               chain({U(layer()), U(C(function(centred, {layer()}))), C(function(centred, {layer()}))}),
               passes(2)});
}

TEST_CASE("delayed streams give the same bits as none", "[quick]") {
  const Scenario scenario = founding_cases()[2];
  const auto [world_size, seeds] = GENERATE(table<int, uint64_t>({{1, 10}, {2, 100}, {3, 10}, {8, 5}}));
  Setup setup{world_size, {.precision = bf16}, true, {.threads = 1}};
  const Outcome synchronous = train_sharded(scenario, setup);
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    setup.rank = stressed(1, seed);
    REQUIRE(difference(train_sharded(scenario, setup), synchronous).first == 0);
  }
}

TEST_CASE("each unit is reduced once, and gathered once in backward, however many passes there are") {
  constexpr int kBlocks = 8;
  const Spec model = chain({layer(), repeated(kBlocks, U(C(layer()))), layer()});
  for (const int count : {1, 2, 8}) {
    const Outcome outcome = train_sharded({"", model, passes(count)}, {.world_size = 2});
    CHECK(outcome.collectives.reduce_scatters == kBlocks + 1);
    // The root stays throughout, and the last two blocks are still there when backward begins.
    CHECK(outcome.collectives.all_gathers == 1 + count * kBlocks + (kBlocks - 2));
  }
  for (const Scenario& scenario : {founding_cases()[2], founding_cases()[5]}) {
    CHECK(train_sharded(scenario, {.world_size = 3}).collectives.reduce_scatters ==
          (scenario.model.is_unit ? 2 : 4));
  }
}

TEST_CASE("gathered weights and full gradients do not grow with depth or passes") {
  constexpr int64_t kWidth = 512, kUnitBytes = kWidth * kWidth * 4;
  const auto extra_units = [&](int depth, const std::function<void(const Step&)>& run) {
    const Spec model =
        chain({dense(8, kWidth), repeated(depth, U(C(dense(kWidth, kWidth)))), dense(kWidth, 8)});
    const Outcome outcome = train_sharded({"", model, run}, {.world_size = 2, .rank = {.threads = 1}});
    return outcome.peak_bytes / kUnitBytes - depth / 2;  // beside this rank's half of each reduced gradient
  };
  for (const int depth : {8, 32}) {
    CHECK(extra_units(depth, passes(1)) <= 3);
    CHECK(extra_units(depth, passes(4)) <= 3);
    CHECK(extra_units(depth, run_twice_chained) <= 7);
    check_equal(
        {"a wide stack run twice", chain({dense(8, 96), repeated(depth, U(C(dense(96, 96)))), dense(96, 8)}),
         run_twice_chained},
        {.rank = {.threads = 1}, .looks_inside = false});

    // Two gathered units, and no gradient for the frozen weights.
    const Spec adapted = chain({dense(8, kWidth), repeated(depth, with_adapter(kWidth)), dense(kWidth, 8)});
    CHECK(train_sharded({"", adapted}, {.world_size = 2, .rank = {.threads = 1}}).peak_bytes <
          3 * kUnitBytes);
  }
}

TEST_CASE("the comparison itself notices a model that trains otherwise") {
  const auto make = [](bool is_reference) {
    const auto layer = std::make_shared<Linear>(8, 2);
    return Trial{layer, nullptr, [=](const TrialStep& step) {
                   backward(step.loss((*layer)(step.input()) * (is_reference ? 1 : 1.001)));
                 }};
  };
  check_contains(error_of([&] { require_sharded_equals_unsharded(make); }), {"differs from unsharded"});
}

TEST_CASE("the comparison's reference has the seed of its setup") {
  const Scenario scenario{"", layer()};
  const Setup setup{.world_size = 2, .rank = {.threads = 1, .seed = 5}};
  CHECK(difference(train_sharded(scenario, setup), train_reference(scenario, setup)).first <=
        tolerance_of(fp32));
}

TEST_CASE("a result inside a plain struct trains as a bare one does") {
  struct Boxed : Tree {
    using Tree::Tree;
    struct Box {
      Variable inside;
    };
    Box boxed(const Variable& x) { return {forward(x)}; }
  };
  const auto make = [](bool is_reference) {
    const auto model = std::make_shared<Boxed>(layer(), false);
    return Trial{model, nullptr, [=](const TrialStep& step) {
                   const Variable x = step.input();
                   backward(step.loss(is_reference ? (*model)(x) : model->call(&Boxed::boxed, x).inside));
                 }};
  };
  CHECK_NOTHROW(require_sharded_equals_unsharded(make));
}

TEST_CASE("a method that returns nothing can be a call, with or without a checkpoint") {
  struct Keeper : Tree {
    using Tree::Tree;
    void keep(const Variable& x, Variable* kept) {
      const Variable result = forward(x);
      if (!is_recomputing()) *kept = result;
    }
  };
  for (const bool recomputes : {false, true}) {
    const auto make = [&](bool is_reference) {
      const auto model = std::make_shared<Keeper>(layer(), false);
      if (recomputes && !is_reference) checkpoint(*model);
      return Trial{model, nullptr, [=](const TrialStep& step) {
                     Variable kept;
                     if (is_reference) {
                       kept = (*model)(step.input());
                     } else {
                       model->call(&Keeper::keep, step.input(), &kept);
                     }
                     backward(step.loss(kept));
                   }};
    };
    CHECK_NOTHROW(require_sharded_equals_unsharded(make));
  }
}

TEST_CASE("ranks may differ inside a call") {
  // Ranks tell each other apart by how many rows they have.
  const auto is_odd = [](const Variable& x) { return x.size(0) % 2 == 1; };
  const Spec either =
      function([=](Tree& m, const Variable& x) { return m[is_odd(x) ? 1 : 0](x); }, {layer(), C(layer())});
  const Spec sometimes =
      function([=](Tree& m, const Variable& x) { return is_odd(x) ? m[0](x) : detach(x); }, {layer()});
  check_equal(
      {.name = "each uses its own part", .model = chain({U(layer()), U(either)}), .is_per_rank = true},
      {.uses_adamw = true});
  check_equal(
      {.name = "some use nothing", .model = chain({U(layer()), U(C(sometimes))}), .is_per_rank = true});
  check_equal(
      {.name = "some use nothing, in the only unit", .model = chain({U(sometimes)}), .is_per_rank = true});
}

TEST_CASE("dropout under nested checkpoints gives the same bits as without", "[emulated][quick]") {
  const Spec noisy = function([](Tree& m, const Variable& x) { return dropout(m[0](x), 0.5); }, {layer()});
  const auto twice = [](const Step& s) {
    const Variable a = s.model(s.input()), b = s.model(s.input());
    require(a.size(0) == 0 || a.to_floats() != b.to_floats(), "two calls drew the same masks");
    backward(s.loss(a + b));
  };
  for (const int world_size : {1, 2, 3, 8}) {
    const Outcome plain = train_sharded({"", chain({U(chain({noisy, noisy})), noisy}), twice}, {world_size});
    const Outcome nested =
        train_sharded({"", chain({U(C(chain({C(noisy), noisy}))), C(noisy)}), twice}, {world_size});
    CHECK(difference(nested, plain).first == 0);
  }
}

}  // namespace
}  // namespace sherd::test
