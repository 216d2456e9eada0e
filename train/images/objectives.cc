#include "train/images/objectives.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <queue>

#include "train/evaluation.h"

namespace sherd {
namespace {

/// `loss` takes the views and the labels.
Objective objective_on(const ViewLoader& loader,
                       const std::function<Loss(const std::vector<Variable>&, const Tensor&)>& loss) {
  const auto prepare = [=](const MicroBatch& samples) {
    return [batch = loader.load(samples)] {
      std::vector<Tensor> inputs{batch->labels()};
      for (const Variable& view : batch->views()) inputs.push_back(view.tensor());
      return inputs;
    };
  };
  const auto forward = [=](const std::vector<Tensor>& x) {
    return loss({x.begin() + 1, x.end()}, x.front());
  };
  return {loader.images->size, prepare, forward, loader.images->load};
}

/// It is made in place, since it grows with the square of the batch.
Tensor zeros_but(const Shape& shape, const std::vector<int64_t>& places, float value) {
  const auto fill = [&](std::span<std::byte> piece, int64_t offset) {
    std::ranges::fill(piece, std::byte());
    for (const int64_t place : places) {
      if (const int64_t at = place * size_of(fp32) - offset; at >= 0 && at < std::ssize(piece))
        std::memcpy(&piece[at], &value, sizeof value);
    }
  };
  return Tensor::from_source(fill, shape, fp32);
}

/// The right class's place, from 1. Of equal scores the first wins, as in an argmax, and a NaN never does.
int64_t place_of(std::span<const float> scores, int32_t label) {
  const float own = scores[label];
  return 1 + std::ranges::count_if(scores.first(label), [&](float score) { return !(score < own); }) +
         std::ranges::count_if(scores.subspan(label + 1), [&](float score) { return !(score <= own); });
}

/// The unit-length features of this rank's share of the images.
Variable embed(Rank& rank, ResNet& trunk, const ViewLoader& loader, int64_t micro_batch_size) {
  std::vector<Variable> parts;
  for_each_sample(rank, trunk, loader.images->size, micro_batch_size, [&](const MicroBatch& samples) {
    return [&, batch = loader.load(samples)] { parts.push_back(unit_length(trunk(batch->views().front()))); };
  });
  return concatenate(parts, 0);
}

/// Nearer neighbours count for more, with the weights that DINO's evaluation uses.
std::vector<float> vote(std::span<const float> similarities, const ImageSet& neighbours) {
  constexpr size_t kVoters = 20;
  constexpr float kTemperature = 0.07F;
  using Voter = std::pair<float, int32_t>;
  std::priority_queue<Voter, std::vector<Voter>, std::greater<>> nearest;
  for (size_t index = 0; index < similarities.size(); ++index) {
    if (nearest.size() == kVoters && !(similarities[index] > nearest.top().first)) continue;
    nearest.emplace(similarities[index], neighbours.labels[index]);
    if (nearest.size() > kVoters) nearest.pop();
  }
  std::vector<float> votes(neighbours.classes.size());
  for (; !nearest.empty(); nearest.pop())
    votes[nearest.top().second] += std::exp(nearest.top().first / kTemperature);
  return votes;
}

}  // namespace

Objective classification_objective(ImageClassifier& model, const ViewLoader& loader) {
  return objective_on(loader, [&model](const std::vector<Variable>& views, const Tensor& labels) {
    return cross_entropy(model(views.front()), labels);
  });
}

Loss contrastive_loss(const Variable& projections, int64_t views, double temperature) {
  const int64_t rows = projections.size(0);
  require(views >= 2 && rows % views == 0, "contrastive_loss: {} rows are not {} views of some images", rows,
          views);
  const Variable directions = unit_length(projections);
  const Gathered all = all_gather(directions);

  const int64_t images = rows / views, columns = all.rows.size(0);
  std::vector<int64_t> itself, partners;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t other = row % images; other < rows; other += images)
      (other == row ? itself : partners).push_back(row * columns + all.mine.begin + other);
  }
  const Variable logits =
      linear(directions / temperature, all.rows) + zeros_but({rows, columns}, itself, -1e30F);
  return {-sum(log_softmax(logits) * zeros_but({rows, columns}, partners, 1 / static_cast<float>(views - 1))),
          static_cast<double>(rows)};
}

Objective contrastive_objective(ContrastiveEncoder& model, const ViewLoader& loader, double temperature) {
  return objective_on(loader,
                      [&model, temperature](const std::vector<Variable>& views, const Tensor& /*labels*/) {
                        return contrastive_loss(model(views), std::ssize(views), temperature);
                      });
}

Scores score_classifier(Rank& rank, ImageClassifier& model, const ViewLoader& loader,
                        int64_t micro_batch_size) {
  double loss = 0, top1 = 0, top5 = 0;
  const auto score = [&](const ImageBatch& batch) {
    const Variable logits = model(batch.views().front());
    loss += sum(target_losses(logits, batch.labels())).item();
    const std::vector<float> scores = logits.to_floats();
    for (size_t image = 0; image < batch.classes.size(); ++image) {
      const int64_t place =
          place_of(std::span(scores).subspan(image * logits.size(1), logits.size(1)), batch.classes[image]);
      top1 += place <= 1 ? 1 : 0;
      top5 += place <= 5 ? 1 : 0;
    }
  };
  for_each_sample(rank, model, loader.images->size, micro_batch_size, [&](const MicroBatch& samples) {
    return [&, batch = loader.load(samples)] { score(*batch); };
  });
  const std::vector<double> totals = rank.communicator().sum_values("an evaluation", {loss, top1, top5});
  const auto count = static_cast<double>(loader.images->size);
  return {{"loss", totals[0] / count}, {"top1", totals[1] / count}, {"top5", totals[2] / count}};
}

double nearest_neighbour_accuracy(Rank& rank, ResNet& trunk, const ViewLoader& neighbours,
                                  const ViewLoader& queries, int64_t micro_batch_size) {
  const Variable known = all_gather(embed(rank, trunk, neighbours, micro_batch_size)).rows;
  const Variable asked = embed(rank, trunk, queries, micro_batch_size);
  const int64_t first = Range{0, queries.images->size}.part(rank.index(), rank.world_size()).begin;
  double right = 0;
  for_each_piece({0, asked.size(0)}, 128, [&](Range piece) {
    const std::vector<float> similarities = linear(slice(asked, 0, piece), known).to_floats();
    for (int64_t row = 0; row < piece.size(); ++row) {
      const std::vector<float> votes =
          vote(std::span(similarities).subspan(row * known.size(0), known.size(0)), *neighbours.images);
      right += place_of(votes, queries.images->labels[first + piece.begin + row]) == 1 ? 1 : 0;
    }
  });
  return rank.communicator().sum_values("a nearest-neighbour probe", {right})[0] /
         static_cast<double>(queries.images->size);
}

}  // namespace sherd
