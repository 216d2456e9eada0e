// State dicts, and summoning whole parameters.

#include <array>

#include "kernels/algebra.h"
#include "tests/fsdp/trainer.h"

namespace sherd::test {
namespace {

TEST_CASE("full state dicts load at another world size and wrapping") {
  const auto saved = on_ranks(8, [](Rank& rank) {
    Trainer trainer(rank);
    trainer.train({0, 2});
    return std::array{trainer.fsdp.state_dict(), trainer.adamw.state_dict()};
  });
  for (const int world_size : {1, 3, 6}) {
    const auto outcomes = on_ranks(world_size, [&](Rank& rank) {
      Trainer trainer(rank, small_parts(), world_size == 6 ? FsdpOptions() : marked_units());
      trainer.fsdp.load_state_dict(saved[rank.index()][0]);
      trainer.adamw.load_state_dict(saved[rank.index()][1]);
      const Outcome loaded = trainer.outcome();
      trainer.train({2, 4});
      return std::pair(loaded, trainer.outcome());
    });
    CHECK(difference(outcomes.back().first, unbroken(8, 2)).first == 0);
    CHECK(difference(outcomes.back().second, unbroken(1, 4)).first <= tolerance_of(fp32));
  }
}

TEST_CASE("local state dicts go on bit for bit, and load only where they fit") {
  const auto saved = on_ranks(3, [](Rank& rank) {
    Trainer trainer(rank, small_parts(), marked_units(fp16));
    trainer.train({0, 2});
    return std::array{trainer.fsdp.state_dict(Extent::local), trainer.adamw.state_dict(Extent::local)};
  });
  const auto resume = [&](int shift) {
    return on_ranks(3,
                    [&](Rank& rank) {
                      Trainer trainer(rank, small_parts(), marked_units(fp16));
                      trainer.fsdp.load_state_dict(saved[(rank.index() + shift) % 3][0], Extent::local);
                      trainer.adamw.load_state_dict(saved[rank.index()][1], Extent::local);
                      trainer.train({2, 4});
                      return trainer.outcome();
                    })
        .front();
  };
  CHECK(difference(resume(0), unbroken(3, 4, fp16)).first == 0);
  check_contains(error_of([&] { resume(1); }), {"input: ", "lacks 0.w0[0:"});
}

TEST_CASE("a state dict that does not fit changes nothing") {
  Rank rank(stressed());
  Trainer trainer(rank);
  StateDict state = trainer.fsdp.state_dict();
  trainer.train({0, 1});
  const Outcome before = trainer.outcome();
  state["2.w2"] = kernels::zeros({4});
  check_contains(error_of([&] { trainer.fsdp.load_state_dict(state); }), {"2.w2", "[4]", "[3]"});
  state["2.w2"] = state["extra"] = kernels::zeros({3});
  check_contains(error_of([&] { trainer.fsdp.load_state_dict(state); }), {"extra", "no place"});
  check_contains(error_of([&] { trainer.adamw.load_state_dict(state); }), {"lacks", "updates"});
  CHECK(difference(trainer.outcome(), before).first == 0);
}

TEST_CASE("a loss scale or a count of updates that no run can have is refused") {
  Rank rank(stressed());
  Trainer trainer(rank, small_parts(), marked_units(fp16));
  const auto error_with = [&](const char* key, const Tensor& value) {
    StateDict state = trainer.adamw.state_dict();
    state.at(key) = value;
    return error_of([&] { trainer.adamw.load_state_dict(state); });
  };
  check_contains(error_with("loss_scale", kernels::zeros({2})), {"input: ", "loss_scale"});
  check_contains(error_with("0.w0.updates", kernels::full({}, -1)), {"input: ", "0.w0.updates", "-1"});
}

TEST_CASE("summoned parameters are whole, can be used by one rank alone, and are written back if asked") {
  const auto results = on_ranks(3, [](Rank& rank) {
    Trainer trainer(rank);
    Tree& layer = trainer.model[0];
    const auto output = [&] { return layer(kernels::zeros({1, 8})).to_floats().front(); };
    std::vector<float> seen;
    for (const auto write_back : {Fsdp::WriteBack::no, Fsdp::WriteBack::yes}) {
      trainer.fsdp.summon(layer, write_back, [&](StateDict& full) {
        require(full.size() == 2 && full.at("0.w0").shape() == Shape{40, 8}, "not whole");
        if (rank.index() == 1) seen.push_back(output());
        full["0.w1"] = kernels::full({40}, 100);
      });
      seen.push_back(output());
    }
    trainer.train({0, 1});
    return seen;
  });
  const float original = results[0][0];
  CHECK(original < 1);
  CHECK(results[1] == std::vector<float>{original, original, original, 1});
}

}  // namespace
}  // namespace sherd::test
