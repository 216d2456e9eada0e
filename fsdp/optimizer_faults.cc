// Finds where a step's NaN or infinity came from. It runs only after a skipped step.

#include <cmath>

#include "fsdp/optimizer.h"
#include "kernels/algebra.h"
#include "runtime/rank_lists.h"

namespace sherd {
namespace {

/// The positions at which any rank's value is not finite.
std::vector<int> not_finite_on_any_rank(Communicator& communicator, std::span<const float> own) {
  const std::vector<double> sums = communicator.sum_values("finding a NaN", {own.begin(), own.end()});
  std::vector<int> found;
  for (int i = 0; i < std::ssize(sums); ++i) {
    if (!std::isfinite(sums[i])) found.push_back(i);
  }
  return found;
}

/// Of this rank's part of each.
std::vector<float> norms_of(const std::vector<StateEntry>& entries) {
  kernels::VectorNorms norms{.output = Tensor::empty({std::ssize(entries)}, fp32), .p = 1};
  for (const StateEntry& entry : entries) norms.inputs.push_back(entry.part());
  kernels::enqueue(norms);
  return kernels::to_floats(norms.output);
}

std::string and_others(size_t count) { return count > 1 ? fmt::format(", and in {} more", count - 1) : ""; }

}  // namespace

std::string Optimizer::locate_fault(const std::vector<float>& statistics) const {
  Communicator& communicator = fsdp_.root_.rank.communicator();
  const std::vector<float> losses =
      communicator.gather_values("finding a NaN", std::vector{statistics[0] + statistics[1]});
  std::vector<int> ranks;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (!std::isfinite(losses[rank])) ranks.push_back(rank);
  }
  if (!ranks.empty()) {
    const std::string loss = "the loss is not finite on " + describe_ranks(ranks);
    const std::vector<StateEntry> weights = fsdp_.entries();
    const std::vector<int> broken = not_finite_on_any_rank(communicator, norms_of(weights));
    if (broken.empty()) return loss + ", though all weights are";
    return fmt::format("{}, nor are the weights in {}{}", loss, weights[broken.front()].name,
                       and_others(broken.size()));
  }
  const std::vector<int> broken =
      not_finite_on_any_rank(communicator, std::span(statistics).subspan(kTotalCount));
  if (broken.empty()) return "the gradient's norm is too large for fp32";
  // Backward carries a NaN towards the input, so it arose in the last unit that has one.
  return fmt::format("the gradient is not finite in the unit of {}{}",
                     shards_[broken.back()].buffer->slots().front().parameter.name(),
                     and_others(broken.size()));
}

}  // namespace sherd
