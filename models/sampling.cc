#include "models/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "runtime/error.h"
#include "runtime/random.h"

namespace sherd {
namespace {

struct Candidate {
  int32_t token;
  float logit;
  /// In proportion to its chance.
  double weight = 0;
};

using Candidates = std::vector<Candidate>;

bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

double total_weight(const Candidates& candidates) {
  return std::accumulate(candidates.begin(), candidates.end(), 0.0,
                         [](double sum, const Candidate& candidate) { return sum + candidate.weight; });
}

/// The index at which the weights so far reach `goal`.
size_t index_reaching(const Candidates& candidates, double goal) {
  size_t index = 0;
  for (double sum = candidates[0].weight; sum < goal && index + 1 < candidates.size();)
    sum += candidates[++index].weight;
  return index;
}

void keep_top_k(Candidates& candidates, int64_t count) {
  std::ranges::partial_sort(candidates, candidates.begin() + count, is_likelier);
  candidates.resize(count);
}

void keep_top_p(Candidates& candidates, double share) {
  const double total = total_weight(candidates);
  // All tokens below this weight together fall short of what is dropped, so most need no sorting.
  const double negligible = (1 - share) * total / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < negligible; });
  std::ranges::sort(candidates, is_likelier);
  candidates.resize(index_reaching(candidates, share * total) + 1);
}

}  // namespace

int32_t sample_token(std::span<const float> logits, const Sampling& sampling, uint64_t key) {
  require(!logits.empty() && sampling.temperature >= 0 && sampling.top_k >= 0 && sampling.top_p >= 0 &&
              sampling.top_p <= 1,
          "sampling needs logits, a temperature and a top-k of at least 0, and a top-p from 0 to 1");
  require(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }),
          "the model's logits are not finite: its weights are damaged, or overflow this precision");
  const auto best = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  Candidates candidates(logits.size());
  for (int32_t token = 0; token < std::ssize(logits); ++token) candidates[token] = {token, logits[token]};
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(logits)) keep_top_k(candidates, sampling.top_k);
  for (Candidate& candidate : candidates)
    candidate.weight = std::exp((candidate.logit - *best) / sampling.temperature);
  if (sampling.top_p < 1) keep_top_p(candidates, sampling.top_p);

  const double above_zero_up_to_one = static_cast<double>((derive_key(key, "token") >> 11) + 1) * 0x1p-53;
  return candidates[index_reaching(candidates, above_zero_up_to_one * total_weight(candidates))].token;
}

}  // namespace sherd
