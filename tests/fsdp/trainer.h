#pragma once

#include "tests/fsdp/harness.h"

namespace sherd::test {

inline Spec small_parts() {
  const auto scalars = [](Tree& m, const Variable& x) {
    return x * m.weight(0) + m.weight(1) * sum(m.weight(2));
  };
  return chain(
      {U(dense(8, 40)), U(normalised(40, {.synchronised = true})), U(function(scalars, {}, {{}, {1}, {3}}))});
}

inline FsdpOptions marked_units(DType precision = fp32) {
  return {.wrap = wrap_marked(), .precision = precision};
}

/// A model, its storage and AdamW, on one rank.
struct Trainer {
  explicit Trainer(Rank& owner, const Spec& spec = small_parts(), const FsdpOptions& options = marked_units())
      : rank(owner),
        model(spec, false),
        fsdp(rank, model, options),
        adamw(fsdp, {.lr = 0.01, .epsilon = 0.01, .clip_norm = 0.1}) {}

  Step step(int number = 1) { return {{fsdp, number, rank.index(), rank.world_size()}, model}; }
  Loss loss(int number = 1) { return step(number).loss(model(step(number).input())); }
  void train(Range steps) {
    for (int number = static_cast<int>(steps.begin); number < steps.end; ++number) {
      backward(loss(number));
      adamw.step();
    }
  }
  Outcome outcome() const {
    Outcome all;
    for (const StateDict& state : {fsdp.state_dict(), adamw.state_dict()}) {
      for (const auto& [name, tensor] : state) all.values[name] = Array::of(tensor);
    }
    return all;
  }

  Rank& rank;
  Tree model;
  Fsdp fsdp;
  AdamW adamw;
};

inline Outcome unbroken(int world_size, int steps, DType precision = fp32) {
  return on_ranks(world_size,
                  [&](Rank& rank) {
                    Trainer trainer(rank, small_parts(), marked_units(precision));
                    trainer.train({0, steps});
                    return trainer.outcome();
                  })
      .front();
}

}  // namespace sherd::test
