#include "models/generate.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "tests/models/small_models.h"

namespace sherd::test {
namespace {

using Ids = std::vector<int32_t>;

constexpr std::array<int32_t, 3> kPrompt{3, 30, 12};

/// How often each token is drawn.
std::vector<double> shares(const std::vector<float>& logits, const Sampling& sampling) {
  constexpr int kDraws = 20'000;
  std::vector<double> drawn(logits.size());
  for (int key = 0; key < kDraws; ++key) drawn[sample_token(logits, sampling, key)] += 1.0 / kDraws;
  return drawn;
}

TEST_CASE("tokens are drawn by their chances, after temperature, top-k and top-p") {
  const std::vector<float> logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F), -200};
  for (const auto& [sampling, weights] : std::vector<std::pair<Sampling, std::vector<double>>>{
           {{}, {0, 1, 0, 0, 0}},
           {{.temperature = 1e-300}, {0, 1, 0, 0, 0}},
           {{.temperature = 1}, {1, 4, 2, 3, 0}},
           {{.temperature = 0.5}, {1, 16, 4, 9, 0}},
           {{.temperature = 1, .top_k = 2}, {0, 4, 0, 3, 0}},
           {{.temperature = 1, .top_k = 99}, {1, 4, 2, 3, 0}},
           {{.temperature = 1, .top_p = 0}, {0, 1, 0, 0, 0}},
           {{.temperature = 1, .top_p = 0.75}, {0, 4, 2, 3, 0}},
           {{.temperature = 0.5, .top_p = 0.75}, {0, 16, 0, 9, 0}},
           {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4, 0, 3, 0}},
       }) {
    const std::vector<double> drawn = shares(logits, sampling);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t token = 0; token < logits.size(); ++token) {
      CAPTURE(sampling.temperature, sampling.top_k, sampling.top_p, token);
      CHECK(std::abs(drawn[token] - weights[token] / total) <= (weights[token] > 0 ? 0.015 : 0));
    }
  }
  CHECK(sample_token(std::vector<float>(49, 1), {.temperature = 1, .top_p = 0}, 0) == 0);
  check_contains(error_of([] { sample_token(std::vector<float>{0, NAN}, {}, 0); }), {"not finite"});
}

TEST_CASE("the cache gives the logits of a whole forward") {
  for (const Config& config : every_kind()) {
    Rank rank(stressed());
    const NoGrad no_grad;
    const Tensor text = tokens(1, 131);  // the cache grows twice
    const auto whole = [&](const Loaded& loaded) {
      return Array::of(slice(loaded.model->logits(text), 1, {59, text.size(1)}).tensor());
    };
    const auto stepwise = [&](const Loaded& loaded) {
      KeyValueCache cache;
      std::vector<Variable> steps;
      for (int64_t end = 60; end <= text.size(1); ++end)
        steps.push_back(loaded.model->next_logits(text.slice(1, {cache.length(), end}), &cache));
      check_contains(error_of([&] { loaded.model->next_logits(tokens(1, 2), &cache); }),
                     {"one position at a time"});
      return Array::of(concatenate(steps, 1).tensor());
    };
    const Loaded exact(rank, config), narrow(rank, config, {}, {.precision = bf16});
    const Array expected = whole(exact);
    CHECK(relative_error(stepwise(exact), expected) < tolerance_of(fp32));
    CHECK(relative_error(stepwise(narrow), expected) < 2 * relative_error(whole(narrow), expected));
  }
}

TEST_CASE("greedy generation follows the likeliest tokens, to a stop token or the last position") {
  Rank rank;
  const Loaded loaded(rank, gpt2());
  Ids text(kPrompt.begin(), kPrompt.end());
  while (text.size() <= 16) {
    const std::vector<float> logits =
        loaded.model->next_logits(Tensor::from(text, {1, std::ssize(text)})).to_floats();
    text.push_back(static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin()));
  }
  const Ids expected(text.begin() + std::ssize(kPrompt), text.end());

  loaded.model->set_training(true);
  Ids heard;
  CHECK(generate(*loaded.model, kPrompt, {.on_token = [&](int32_t token) { heard.push_back(token); }}) ==
        expected);
  CHECK(heard == expected);
  CHECK(loaded.model->is_training());
  CHECK(generate(*loaded.model, kPrompt, {.max_tokens = 2}) == Ids(expected.begin(), expected.begin() + 2));
  CHECK(generate(*loaded.model, kPrompt, {.stop_tokens = {99, expected.back()}}) ==
        Ids(expected.begin(), std::ranges::find(expected, expected.back())));
  CHECK(std::ranges::max(
            generate(*loaded.model, kPrompt, {.sampling = {.temperature = 9}, .vocab_size = 3})) == 2);

  check_contains(error_of([&] { generate(*loaded.model, text, {}); }), {"input: ", "17", "16 positions"});
  check_contains(error_of([&] { generate(*loaded.model, Ids{37}, {}); }), {"input: ", "token 37"});
}

TEST_CASE("a key gives the same text on any number of ranks, and weights are gathered once") {
  const auto sample = [](int ranks, uint64_t key, int64_t count) {
    return on_ranks(ranks,
                    [&](Rank& rank) {
                      const Loaded loaded(rank, family("qwen3"), {}, {.sharding = Sharding::grad_op});
                      const Ids made =
                          generate(*loaded.model, kPrompt,
                                   {.max_tokens = count, .sampling = {.temperature = 1}, .key = key});
                      return std::pair(made, loaded.fsdp.collectives().all_gathers);
                    })
        .back();
  };
  const auto [text, gathers] = sample(3, 1, 12);
  CHECK(text == sample(1, 1, 12).first);
  CHECK(text != sample(1, 2, 12).first);
  CHECK(gathers == sample(3, 1, 1).second);
}

}  // namespace
}  // namespace sherd::test
