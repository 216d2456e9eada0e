#pragma once

#include <map>
#include <string>

#include "autograd/backward.h"
#include "fsdp/optimizer.h"
#include "testing/array.h"
#include "testing/ranks.h"

// Trains a model for three steps, sharded and not, so that the two can be compared.
namespace sherd::test {

/// What a trial has to work with in one step on one rank.
struct TrialStep {
  /// This rank's rows of a global batch of 7, which no world size but 1 divides, and which leaves one of 8
  /// ranks with none. Each `view` is other data.
  Variable input(int view = 0, const Shape& row = {8}) const;
  /// The squared error against random targets, as a mean over the rows of all ranks.
  Loss loss(const Variable& output, int view = 0) const;

  Fsdp& fsdp;
  int number;
  int rank;
  int world_size;
  /// Adds the gradients so far to what is compared.
  std::function<void(const std::string& when)> note_gradients;
};

/// A model, what to wrap of it, and the forwards and backwards of one step.
struct Trial {
  std::shared_ptr<Module> model;
  WrapPolicy wrap;
  std::function<void(const TrialStep&)> run;
};

/// Runs on each rank. The reference's model should have no checkpoints, and is never wrapped.
using MakeTrial = std::function<Trial(bool is_reference)>;

struct Setup {
  int world_size = 1;
  FsdpOptions fsdp;
  bool uses_adamw = false;
  RankOptions rank = stressed();
  /// Reading gradients and memory in each step drains the streams and any deferred reductions, which could
  /// hide a fault.
  bool looks_inside = true;
};

struct Outcome {
  /// Losses, gradient norms and gradients of each of three steps, and the state dicts after them.
  std::map<std::string, Array> values;
  /// In the last step's forwards and backwards.
  CollectiveCounts collectives;
  /// One for each unit, or without flat buffers for each parameter.
  int64_t flat_buffers = 0;
  /// Above what was held before the first step.
  int64_t peak_bytes = 0;
};

/// Throws if a step leaves memory behind, or if ranks end up different.
Outcome train_sharded(const MakeTrial& make, const Setup& setup);
/// On one rank. For ranks that differ by design, `is_per_rank` runs each one's part in turn, and keeps the
/// first's buffers.
Outcome train_reference(const MakeTrial& make, const Setup& setup, bool is_per_rank = false);

/// The largest `relative_error` of any value, and that value's name.
std::pair<double, std::string> difference(const Outcome& actual, const Outcome& expected);

/// Throws, naming the value that differs most, unless sharded equals unsharded on 1, 2, 3 and 8 ranks.
void require_sharded_equals_unsharded(const MakeTrial& make, Setup setup = {}, bool is_per_rank = false);

}  // namespace sherd::test
