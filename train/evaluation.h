#pragma once

#include "autograd/module.h"
#include "train/objective.h"

namespace sherd {

/// Takes each of `count` samples through one forward on one rank, with the model out of training and nothing
/// recorded. Each rank gets consecutive samples, in order. `prepare` is like an objective's. Collective.
void for_each_sample(Rank& rank, Module& model, int64_t count, int64_t micro_batch_size,
                     const std::function<std::function<void()>(const MicroBatch&)>& prepare);

struct MeanLoss {
  double mean, weight;
};

/// Over all of an objective's samples. Collective.
MeanLoss evaluate_loss(Rank& rank, Module& model, const Objective& objective, int64_t micro_batch_size);

}  // namespace sherd
