// What Fsdp and the optimizers promise besides equality: storage, steps, and behaviour when things go wrong.

#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>
#include <set>

#include "autograd/record.h"
#include "tests/fsdp/trainer.h"

namespace sherd::test {
namespace {

Spec three_blocks() { return repeated(3, U(C(dense(8, 8)))); }

struct Buffered : Module {
  explicit Buffered(int64_t size) : offset(buffer("offset", {size}, init::constant(0))) {}

  Buffer offset;
};

Spec weights_times_input(const std::vector<Shape>& shapes) {
  const auto forward = [](Tree& m, const Variable& x) {
    Variable total = scalar(0);
    for (const NamedParameter& own : m.own_parameters()) total = total + sum(own.parameter * x);
    return total;
  };
  return function(forward, {}, shapes);
}

TEST_CASE("initial weights do not depend on the world size or the wrapping") {
  const auto initial = [](int size, const Spec& spec) {
    return on_ranks(size, [&](Rank& rank) { return Trainer(rank, spec).outcome(); }).back();
  };
  const Outcome expected = initial(1, repeated(2, dense(37, 19)));
  for (const int size : {2, 3, 8})
    CHECK(difference(initial(size, repeated(2, U(dense(37, 19)))), expected).first == 0);
}

TEST_CASE("a rank stores only its share, and nothing extra for frozen or tied weights") {
  constexpr int64_t kLayerBytes = int64_t{512} * 512 * 4;
  const Spec wide = dense(512, 512);
  const auto usage = on_ranks(4, [&](Rank& rank) {
    const Trainer trainer(rank, chain({U(tied(1, wide)), U(frozen(wide)), U(tied(1, wide))}));
    return rank.allocator()->usage();
  });
  // A quarter each of: the tied weight, its two moments, and the frozen weight.
  CHECK(usage[0].peak >= kLayerBytes);
  CHECK(usage[0].peak < kLayerBytes * 21 / 20);
}

TEST_CASE("wrap policies choose units, and a tied weight goes to the unit that holds all its names") {
  const Rank rank;
  Tree model(chain({chain({tied(1, dense(8, 8)), tied(1, dense(8, 8))}), dense(8, 2), dense(8, 20)}), false);
  const auto plan = [&](const WrapPolicy& policy) {
    std::string text;
    for (const UnitPlan& unit : plan_units(rank, model, {.wrap = policy}))
      text += fmt::format("'{}':{} ", unit.name, unit.parameters.size());
    return text;
  };
  CHECK(plan(nullptr) == "'the root':7 ");
  CHECK(plan(wrap_each<Tree>()) == "'0.0':1 '0.1':1 '0':1 '1':2 '2':2 ");
  CHECK(plan(wrap_by_size(70)) == "'0':3 '2':2 'the root':2 ");
  CHECK(plan(wrap_these({&model[0][1]})) == "'0.1':1 'the root':6 ");
}

TEST_CASE("a step normalises, clips, decays only matrices, and follows parameter groups") {
  for (const double p : {1.0, 2.0, std::numeric_limits<double>::infinity()}) {
    const auto results = on_ranks(3, [&](Rank& rank) {
      Tree model(weights_times_input({{2, 2}, {3}, {2}}), false);
      for (const Parameter& parameter : model.parameters()) parameter.set_initializer(init::constant(1));
      Fsdp fsdp(rank, model);
      Sgd sgd(fsdp, {.lr = 0.5,
                     .weight_decay = 0.1,
                     .clip_norm = 1,
                     .norm_type = p,
                     .groups = {{{model.weight(2)}, 2, 0.3}}});
      backward(model(scalar(rank.index() + 1)));  // so each of the 9 elements has the mean gradient 2
      const StepResult result = sgd.step();
      const auto first = [&](size_t index) { return Array::of(fsdp.weights(model.weight(index))).values[0]; };
      return Array{{5}, {result.loss, result.grad_norm, first(0), first(1), first(2)}};
    });
    const double norm = 2 * std::pow(9, 1 / p), clipped = 2 / norm;
    const Array expected{{5}, {18, norm, 1 - 0.5 * (clipped + 0.1), 1 - 0.5 * clipped, 1 - (clipped + 0.3)}};
    CHECK(relative_error(results[1], expected) < 1e-7);
  }
}

TEST_CASE("AdamW counts each parameter's own updates, and leaves an unused one alone") {
  const auto results = on_ranks(2, [](Rank& rank) {
    Tree model(repeated(2, weights_times_input({{1, 1}})), false);
    for (const Parameter& parameter : model.parameters()) parameter.set_initializer(init::constant(1));
    Fsdp fsdp(rank, model);
    AdamW adamw(fsdp, {.lr = 0.1, .weight_decay = 0.5});
    for (const size_t used : {0, 0, 1}) {
      backward(model[used](scalar(3)));
      adamw.step();
    }
    return Array{{2},
                 {Array::of(fsdp.weights(model[0].weight())).values[0],
                  Array::of(fsdp.weights(model[1].weight())).values[0]}};
  });
  // With a constant gradient, each corrected step is the rate itself.
  CHECK(relative_error(results[0], {{2}, {(0.95 - 0.1) * 0.95 - 0.1, 0.95 - 0.1}}) < 1e-6);
}

TEST_CASE("uneven micro-batches give the mean over all real targets", "[emulated]") {
  const auto train = [](int size, const std::vector<Range>& batches) {
    return on_ranks(size,
                    [&](Rank& rank) {
                      Trainer trainer(rank, chain({U(dense(8, 8)), U(dense(8, 5))}));
                      for (size_t i = rank.index(); i < batches.size(); i += size) {
                        std::vector<int32_t> targets(28, kIgnoredTarget);
                        for (int64_t row = batches[i].begin; row < batches[i].end; ++row)
                          targets[row] = static_cast<int32_t>(row % 5);
                        const Variable hidden = trainer.model[0](Array::random({28, 8}, 0).to_tensor());
                        backward(linear_cross_entropy(hidden, trainer.model[1].weight(),
                                                      Tensor::from(targets, {28})));
                      }
                      const Array gradient = Array::of(trainer.fsdp.gradient(trainer.model[0].weight()));
                      return std::pair(trainer.adamw.step(), gradient);
                    })
        .front();
  };
  const auto [whole, whole_gradient] = train(1, {{0, 28}});
  for (const int size : {1, 2}) {
    const auto [parts, gradient] = train(size, {{0, 1}, {1, 8}, {8, 8}, {8, 28}});
    CHECK(parts.weight == 28);
    CHECK(std::abs(parts.loss / whole.loss - 1) < 1e-6);
    CHECK(relative_error(gradient, whole_gradient) < tolerance_of(fp32));
  }
  const StepResult nothing = train(2, {{0, 0}, {0, 0}}).first;
  CHECK_FALSE(nothing.is_applied);
  CHECK(nothing.loss == 0);
}

TEST_CASE("ranks with 5, 4 and 0 batches end, and count each sample once", "[emulated][quick]") {
  const Array samples = Array::random({9, 2, 8}, 1);
  const auto loss_on = [&](Trainer& trainer, Range batches) {
    const Variable x = samples.to_tensor().slice(0, batches);
    return mean_squared_error(trainer.model(x), x);
  };
  const auto results = on_ranks(3, [&](Rank& rank) {
    Trainer trainer(rank, three_blocks());
    const Range mine = std::array{Range{0, 5}, Range{5, 9}, Range{9, 9}}[rank.index()];
    const auto for_each_batch = [&](const auto& use) {
      for (int64_t next = mine.begin; rank.communicator().any("more data", next < mine.end); ++next) {
        use(loss_on(trainer, next < mine.end ? Range{next, next + 1} : Range()));
      }
    };
    double evaluated = 0;
    {
      const NoGrad no_grad;
      for_each_batch([&](const Loss& loss) { evaluated += Variable(loss.value().sum).item(); });
    }
    evaluated = rank.communicator().sum_values("total", {evaluated})[0];
    for_each_batch([](const Loss& loss) { backward(loss); });
    const StepResult step = trainer.adamw.step();
    return Array{{4}, {evaluated / step.weight, step.loss, step.grad_norm, step.weight / 144}};
  });
  Rank rank;
  Trainer trainer(rank, three_blocks());
  backward(loss_on(trainer, {0, 9}));
  const StepResult whole = trainer.adamw.step();
  CHECK(relative_error(results[2], {{4}, {whole.loss, whole.loss, whole.grad_norm, 1}}) < tolerance_of(fp32));
}

TEST_CASE("an overflow on one rank skips the step on all, and lowers the fp16 scale", "[emulated][quick]") {
  const auto results = on_ranks(3, [](Rank& rank) {
    const Spec spec = repeated(2, U(dense(8, 8)));
    Trainer trainer(rank, spec, marked_units(fp16)), twin(rank, spec, marked_units(fp16));
    Outcome expected = trainer.outcome();
    expected.values.at("loss_scale").values[0] /= 2;
    backward(trainer.loss() * (rank.index() == 1 ? 1e9 : 1));
    const bool is_skipped =
        !trainer.adamw.step().is_applied && difference(trainer.outcome(), expected).first == 0;

    for (Trainer* each : {&trainer, &twin}) {
      backward(each->loss());
      each->adamw.step();
    }
    const auto weights = [](Trainer& of) { return Array::of(of.fsdp.weights(of.model[0].weight())); };
    return std::pair(is_skipped, relative_error(weights(trainer), weights(twin)));
  });
  for (const auto& [is_skipped, error] : results) {
    CHECK(is_skipped);
    CHECK(error < 1e-6);  // so the skipped step did not count towards Adam's correction either
  }
}

TEST_CASE("an infinity in one rank's shard of the gradient skips the step on all") {
  const int world_size = GENERATE(1, 2, 3, 8);
  const auto skipped = on_ranks(world_size, [](Rank& rank) {
    // Only the first element's slope is infinite, and the loss stays finite.
    Trainer trainer(rank, function([](Tree& m, const Variable& x) { return sum(sqrt(abs(m.weight() - x))); },
                                   {}, {{600}}));
    const Outcome before = trainer.outcome();
    std::vector<float> offsets(600, 9);
    offsets[0] = static_cast<float>(before.values.at("w0").values[0]);
    backward(trainer.model(Tensor::from(offsets, {600})));
    const StepResult result = trainer.adamw.step();
    return !result.is_applied && std::isfinite(result.loss) &&
           difference(trainer.outcome(), before).first == 0;
  });
  CHECK(skipped == std::vector(world_size, true));
}

TEST_CASE("a skipped step says on every rank where it stopped being finite") {
  const auto faults = on_ranks(3, [](Rank& rank) {
    // The middle unit has an infinite slope where its weight is zero.
    const auto steep = [](Tree& m, const Variable& x) { return x + sqrt(abs(x * m.weight())); };
    Trainer trainer(rank, chain({U(dense(8, 8)), U(function(steep, {}, {{8}})), U(dense(8, 8))}));
    const auto fault_of = [&](const Loss& loss) {
      backward(loss);
      return trainer.adamw.step().fault;
    };
    std::vector found{fault_of(trainer.loss()),
                      fault_of(trainer.loss() * (rank.index() == 1 ? INFINITY : 1))};
    trainer.fsdp.assign(trainer.model[1].weight(), init::constant(0));
    found.push_back(fault_of(trainer.loss()));
    trainer.fsdp.assign(trainer.model[2].weight(), init::constant(NAN));
    found.push_back(fault_of(trainer.loss()));
    return found;
  });
  CHECK(faults[0] == faults[2]);
  CHECK(faults[0][0].empty());
  check_contains(faults[0][1], {"loss is not finite on rank 1, though all weights are"});
  check_contains(faults[0][2], {"gradient is not finite in the unit of 1.w0"});
  check_contains(faults[0][3], {"rank 0 to 2, nor are the weights in 2.w0"});
}

TEST_CASE("fp16 gradients equal fp32's to rounding") {
  const Scenario scenario{"", repeated(2, U(dense(8, 8)))};
  CHECK(difference(train_sharded(scenario, {2, {.precision = fp16}}), train_reference(scenario, {})).first <
        tolerance_of(fp16));
}

TEST_CASE("new weights are used at once, and end the old graph") {
  const int world_size = GENERATE(1, 2, 3, 8);
  for (const bool as_state_dict : {false, true}) {
    const auto results = on_ranks(world_size, [&](Rank& rank) {
      Trainer trainer(rank, weights_times_input({{3}}));
      const Variable old = trainer.model(scalar(1));
      if (as_state_dict) {
        trainer.fsdp.load_state_dict({{"w0", Tensor::from<float>({1, 2, 4}, {3})}});
      } else {
        trainer.fsdp.assign(trainer.model.weight(), init::values({1, 2, 4}));
      }
      const float output = trainer.model(scalar(1)).item();
      return std::pair(output, error_of([&] { backward(old); }));
    });
    CHECK(results.back().first == 7);
    check_contains(results.back().second, {"weights have changed"});
  }
}

TEST_CASE("an evaluation that skips a unit leaves no prefetch behind") {
  const auto held_after_backward = [](bool evaluates) {
    return on_ranks(2, [&](Rank& rank) {
      Trainer trainer(rank, three_blocks());
      backward(trainer.loss());
      trainer.adamw.step();
      if (evaluates) {
        const NoGrad no_grad;
        trainer.model[2](trainer.model[0](trainer.step().input()));
      }
      backward(trainer.loss());
      rank.synchronize();
      return rank.allocator()->usage().held;
    });
  };
  CHECK(held_after_backward(true) == held_after_backward(false));
}

TEST_CASE("ranks that skip different units of equal size stop before any weight changes",
          "[emulated][quick]") {
  const auto body = [](Rank& rank) {
    Trainer trainer(rank, three_blocks());
    backward(trainer.step().loss(trainer.model[1 + rank.index()](trainer.model[0](trainer.step().input()))));
    trainer.adamw.step();
    fail("the step was taken");
  };
  for (const RankOptions& options : {stressed(), RankOptions{.threads = 1}}) {
    check_contains(error_of([&] { launch({.simulated_ranks = 2, .rank = options}, body); }),
                   {"rank 0: step 1, all-gather of \"1\"", "rank 1: step 1, all-gather of \"2\""});
  }
}

TEST_CASE("ranks with different models are refused at the start") {
  const auto body = [](Rank& rank) { const Trainer trainer(rank, chain({dense(8, 8 + rank.index())})); };
  check_contains(error_of([&] { launch({.simulated_ranks = 2}, body); }), {"0.w0 [8, 8]", "0.w0 [9, 8]"});
}

TEST_CASE("ranks with different buffers, parameter groups or rates stop before any weight changes") {
  const auto error_on_two = [](const auto& body) { return error_of([&] { on_ranks(2, body); }); };
  check_contains(error_on_two([](Rank& rank) {
                   Buffered model(2 + rank.index());
                   const Fsdp fsdp(rank, model);
                 }),
                 {"offset [2]", "offset [3]"});
  check_contains(error_on_two([](Rank& rank) {
                   Tree model(dense(8, 8), false);
                   Fsdp fsdp(rank, model);
                   const Sgd sgd(fsdp, {.groups = {{{model.weight(1)}, 2.0 + rank.index()}}});
                 }),
                 {"parameter groups", "w1", "rank 1: lr_scale 3"});
  check_contains(error_on_two([](Rank& rank) {
                   Trainer trainer(rank, three_blocks());
                   trainer.adamw.set_lr(rank.index() == 0 ? 0.5 : 0.25);
                   trainer.train({0, 1});
                 }),
                 {"lr 0.5", "lr 0.25"});
}

TEST_CASE("two members with one path are refused, since saved state could not tell them apart") {
  struct Clashing : Module {
    Tree& child = add<Tree>("a", dense(8, 8), false);
    Parameter own = parameter("a.w1", {8}, init::constant(0));
  } model;
  Rank rank;
  check_contains(error_of([&] { const Fsdp fsdp(rank, model); }), {"two members", "a.w1"});
}

TEST_CASE("a narrow buffer's initialiser fills fp32, and ops say how they take a buffer") {
  Rank rank(stressed());
  Buffered model(2);
  model.offset.set_initializer([](const Tensor& part, int64_t first, uint64_t key) {
    init::constant(part.dtype() == fp32 ? 3 : 0)(part, first, key);
  });
  const Fsdp fsdp(rank, model, {.precision = {fp32, fp32, bf16}});
  CHECK(kernels::to_floats(model.offset.tensor()) == std::vector<float>{3, 3});
  check_contains(error_of([&] { scalar(1) + model.offset; }), {"buffer offset", "tensor()"});
}

TEST_CASE("a model without storage says what it needs") {
  Rank rank;
  Tree model(dense(8, 8), false);
  const Variable x = kernels::zeros({1, 8});
  check_contains(error_of([&] { model(x); }), {"no storage", "Fsdp"});
  Variable orphan;
  {
    const Fsdp fsdp(rank, model);
    orphan = sum(model(x));
    check_contains(error_of([&] { model.freeze(); }), {"w0", "already belongs"});
    check_contains(error_of([&] { const Fsdp second(rank, model); }), {"already belongs"});
  }
  check_contains(error_of([&] { backward(orphan); }), {"no longer exists"});
}

TEST_CASE("after a failure anywhere in a step, memory comes back and the next step is right", "[emulated]") {
  Rank rank({.threads = 1});
  Trainer trainer(rank, three_blocks(), marked_units(bf16));
  const auto gradient = [&] {
    backward(trainer.loss());
    const Array result = Array::of(trainer.fsdp.gradient(trainer.model[0].weight()));
    trainer.fsdp.clear_gradients();
    return result.values;
  };
  const std::vector<double> expected = gradient();
  const int64_t baseline = rank.allocator()->usage().held;
  std::set<std::string> places;
  // Each limit lets the step get a little further, through forward, recomputation and backward.
  for (int64_t limit = baseline;; limit += Allocator::kAlignment) {
    rank.allocator()->set_limit(limit);
    std::string place = "forward";
    const std::string error = error_of([&] {
      const Loss loss = trainer.loss();
      place = "backward";
      backward(loss);
    });
    rank.allocator()->set_limit(INT64_MAX);
    if (error == "nothing was thrown") break;
    places.insert(place);
    check_contains(error, {"out of memory"});
    REQUIRE(rank.allocator()->usage().held == baseline);
    REQUIRE(gradient() == expected);
  }
  CHECK(places.size() == 2);
}

TEST_CASE("wherever one rank runs out of memory in a step, all stop with its error") {
  const int world_size = GENERATE(2, 3, 8);
  int64_t spare = 0;
  const auto train = [&](Rank& rank) {
    Trainer trainer(rank, three_blocks());
    trainer.train({0, 1});
    if (rank.index() == 1) rank.allocator()->set_limit(rank.allocator()->usage().held + spare);
    trainer.train({1, 2});
  };
  for (std::string error; (error = error_of([&] { on_ranks(world_size, train); })) != "nothing was thrown";) {
    REQUIRE(error.find("out of memory") != std::string::npos);
    spare += 2 * Allocator::kAlignment;
  }
  CHECK(spare > 0);
}

TEST_CASE("more micro-batches take no more memory") {
  const auto peak = [](int micro_batches) {
    const auto body = [&](Rank& rank) {
      Trainer trainer(rank, three_blocks());
      for (int i = 0; i < micro_batches; ++i) backward(trainer.loss());
      trainer.adamw.step();
      return rank.allocator()->usage().peak;
    };
    return on_ranks(2, body, {.threads = 1}).front();
  };
  CHECK(peak(8) == peak(2));
  // A lone one makes its three shards of the gradient only as backward gets to them.
  CHECK(peak(8) - peak(1) <= 3 * 512);
}

TEST_CASE("a fast host does not run ahead of a slow device") {
  const auto body = [](Rank& rank) {
    Trainer trainer(rank, three_blocks());
    std::vector<Allocator::Usage> seen;
    for (int step = 0; step < 200; ++step) {
      backward(trainer.loss());
      trainer.adamw.step();
      seen.push_back(rank.allocator()->usage());
    }
    return seen;
  };
  const std::vector<Allocator::Usage> seen =
      on_ranks(2, body, {.threads = 1, .stress = Delays{0, 500}}).front();
  CHECK(seen.back().reserved == seen[2].reserved);
  // How much of one step is queued at once depends on timing, but that is about 70 kB at most.
  CHECK(seen.back().peak < 128 << 10);
}

TEST_CASE("too many or too few values for a parameter are refused on every rank") {
  for (const size_t count : {2, 4}) {
    const auto errors = on_ranks(2, [&](Rank& rank) {
      Trainer trainer(rank, weights_times_input({{3}}));
      return error_of(
          [&] { trainer.fsdp.assign(trainer.model.weight(), init::values(std::vector<float>(count))); });
    });
    for (const std::string& error : errors)
      check_contains(error, {"w0", fmt::format("needs 3 values, not {}", count)});
  }
}

}  // namespace
}  // namespace sherd::test
