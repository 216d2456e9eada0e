#include "train/evaluation.h"

#include <numeric>

#include "models/evaluation_mode.h"
#include "train/run_ahead.h"

namespace sherd {

void for_each_sample(Rank& rank, Module& model, int64_t count, int64_t micro_batch_size,
                     const std::function<std::function<void()>(const MicroBatch&)>& prepare) {
  const EvaluationMode evaluating(model);
  const Range mine = Range{0, count}.part(rank.index(), rank.world_size());
  const int64_t rounds = ceil_div(ceil_div(count, rank.world_size()), micro_batch_size);
  run_ahead(rounds, [&](int64_t round) {
    const Range samples = mine.part(round, rounds);
    MicroBatch batch{std::vector<int64_t>(samples.size()), samples.begin};
    std::iota(batch.samples.begin(), batch.samples.end(), samples.begin);
    return prepare(batch);
  });
}

MeanLoss evaluate_loss(Rank& rank, Module& model, const Objective& objective, int64_t micro_batch_size) {
  std::vector<double> totals(2);
  for_each_sample(rank, model, objective.sample_count, micro_batch_size, [&](const MicroBatch& batch) {
    return [&, inputs = objective.prepare(batch)] {
      const LossValue loss = objective.loss(inputs()).value();
      totals[0] += Variable(loss.sum).item();
      totals[1] += Variable(loss.weight).item();
    };
  });
  totals = rank.communicator().sum_values("an evaluation", totals);
  return {totals[0] / totals[1], totals[1]};
}

}  // namespace sherd
