// The founding job: views of several sizes through checkpointed blocks with BatchNorm.

#include "kernels/algebra.h"
#include "tests/fsdp/harness.h"

namespace sherd::test {
namespace {

Spec convolve(int64_t inputs) {
  return function([](Tree& m, const Variable& x) { return convolution(x, m.weight(), {.padding = 1}); }, {},
                  {{4, inputs, 3, 3}});
}

std::vector<Scenario> vision_cases(bool is_synchronised, DType dtype) {
  const Spec norm = normalised(4, {.synchronised = is_synchronised, .relu = true});
  const auto block = [&](int64_t inputs) { return chain({convolve(inputs), norm}); };
  const auto with_head = [](const Spec& trunk) {
    return chain(
        {trunk, function([](Tree&, const Variable& x) { return global_average_pool(x); }), dense(4, 3)});
  };
  // Rounding may put a pixel on the other side of a ReLU. In fp32 that is unlikely among few pixels, and in
  // bf16, where it is likely, it is a small part of a gradient among many.
  const auto three_views = [scale = dtype == fp32 ? 1 : 2](const Step& s) {
    std::vector<Variable> outputs;
    for (const int64_t side : {14 * scale, 6 * scale, 6 * scale}) {
      outputs.push_back(s.model(s.input(static_cast<int>(outputs.size()), {side, side, 3})));
    }
    backward(s.loss(concatenate(outputs, 1)));
  };
  return {
      {"U(C(m))", with_head(U(C(chain({block(3), block(4)})))), three_views, !is_synchronised},
      {"U(C(m, U(BatchNorm), m))", with_head(U(C(chain({block(3), U(norm), block(4)})))), three_views,
       !is_synchronised},
      {"U(C(a), ..., C(z))", with_head(U(chain({C(block(3)), C(block(4)), C(block(4))}))), three_views,
       !is_synchronised},
  };
}

/// Each mix of precision, flat or per-parameter buffers, BatchNorm wrapped or not, and plain or synchronised.
void for_each_variant(const std::function<void(const FsdpOptions&, bool is_synchronised)>& check) {
  for (int variant = 0; variant < 16; ++variant) {
    const auto is_set = [&](int bit) { return (variant >> bit & 1) != 0; };
    INFO("variant " << variant);
    check({.precision = is_set(0) ? bf16 : fp32,
           .flatten = is_set(1),
           .fp32_units = is_set(2) ? wrap_each<BatchNorm>() : nullptr},
          is_set(3));
  }
}

TEST_CASE("the founding cases with BatchNorm train as one process does") {
  for_each_variant([](const FsdpOptions& options, bool is_synchronised) {
    for (const Scenario& scenario : vision_cases(is_synchronised, options.precision.compute))
      check_equal(scenario, {.fsdp = options});
  });
}

TEST_CASE("the founding cases reduce each unit once, and give the same bits as DDP") {
  for_each_variant([](const FsdpOptions& options, bool is_synchronised) {
    for (const Scenario& scenario : vision_cases(is_synchronised, fp32)) {
      for (const int world_size : {2, 3, 8}) {
        INFO(scenario.name << " on " << world_size << " ranks");
        Setup setup{.world_size = world_size, .fsdp = options, .rank = {.threads = 1}, .looks_inside = false};
        setup.fsdp.divide = {1, static_cast<float>(world_size)};
        const Outcome sharded = train_sharded(scenario, setup);
        CHECK(sharded.collectives.reduce_scatters == sharded.flat_buffers);
        setup.fsdp.sharding = Sharding::none;
        CHECK(difference(train_sharded(scenario, setup), sharded).first == 0);
      }
    }
  });
}

/// The buffers after each of two forwards, and after the backward.
std::vector<std::vector<float>> watch_statistics(Rank& rank, bool is_synchronised, bool is_checkpointed) {
  Tree model(C(chain({dense(8, 4), C(normalised(4, {.synchronised = is_synchronised}))})), !is_checkpointed);
  Fsdp fsdp(rank, model);
  const Step step{{fsdp, 1, rank.index(), rank.world_size()}, model};
  const BatchNorm& norm = model[1].norm();
  std::vector<std::vector<float>> seen;
  const auto look = [&] {
    for (const Buffer& buffer : {norm.running_mean, norm.running_variance, norm.batches})
      seen.push_back(kernels::to_floats(buffer.tensor()));
  };
  const Variable a = model(step.input(0, {2, 8}));
  look();
  const Variable b = model(step.input(1, {2, 8}));
  look();
  backward(step.loss(a * b));
  look();
  return seen;
}

TEST_CASE("a checkpoint updates BatchNorm's statistics once, in forward", "[emulated][quick]") {
  for (const int size : {1, 2, 3, 8}) {
    for (const bool is_synchronised : {false, true}) {
      const auto watch = [&](bool is_checkpointed) {
        return on_ranks(size,
                        [&](Rank& rank) { return watch_statistics(rank, is_synchronised, is_checkpointed); });
      };
      const auto seen = watch(true);
      CHECK(seen == watch(false));
      CHECK(seen[0][0] != seen[0][3]);
      CHECK(seen[0][3] == seen[0][6]);
      CHECK(seen[0].back() == std::vector<float>{2});
    }
  }
}

TEST_CASE("backward stops where the frozen part begins, though BatchNorms are batched") {
  const Spec block = U(chain({dense(8, 8), normalised(8, {.synchronised = true})}));
  const auto gathers = [&](int frozen_blocks) {
    const Scenario scenario{"", chain({frozen(repeated(frozen_blocks, block)), block})};
    return train_sharded(scenario, {2, {.fp32_units = wrap_each<BatchNorm>()}}).collectives.all_gathers;
  };
  CHECK(gathers(7) - gathers(3) == 4);  // in forward only
}

TEST_CASE("a frozen BatchNorm keeps its statistics, in the dtype asked for") {
  Rank rank(stressed());
  Tree model(chain({dense(8, 4), frozen(normalised(4, {}))}), false);
  Fsdp fsdp(rank, model, {.precision = {fp32, fp32, bf16}});
  const Step step{{fsdp, 1, 0, 1}, model};
  backward(step.loss(model(step.input())));
  const Tensor variance = model[1].norm().running_variance.tensor();
  CHECK(variance.dtype() == bf16);
  CHECK(kernels::to_floats(variance) == std::vector<float>(4, 1));
}

}  // namespace
}  // namespace sherd::test
