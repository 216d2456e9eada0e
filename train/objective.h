#pragma once

#include <functional>
#include <string>
#include <vector>

#include "autograd/loss.h"

namespace sherd {

/// Some samples of a data set for one forward on this rank. There may be none.
struct MicroBatch {
  std::vector<int64_t> samples;
  /// Where the first stands among all that the run draws, counted over all ranks.
  int64_t position = 0;
};

/// A data set, and the loss of a model on it.
struct Objective {
  int64_t sample_count = 0;
  /// Reads the samples, ahead of time and on a thread that has no rank, and returns what makes tensors of
  /// them.
  std::function<std::function<std::vector<Tensor>()>(const MicroBatch&)> prepare;
  /// The forward on those tensors.
  std::function<Loss(const std::vector<Tensor>&)> loss;
  /// If reading a sample can fail, reads it just to see.
  std::function<void(int64_t sample)> check;
};

/// Named results of an evaluation, such as "loss".
using Scores = std::vector<std::pair<std::string, double>>;

}  // namespace sherd
