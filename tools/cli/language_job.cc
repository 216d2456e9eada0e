#include <algorithm>

#include "models/generate.h"
#include "tools/cli/job.h"
#include "train/evaluation.h"
#include "train/language_modelling.h"

namespace sherd {

/// default_text.txt, built in.
const char* default_text();

namespace {

constexpr int64_t kLongestDefaultSequence = 1024;
constexpr int64_t kMicroBatchTokens = 4096;
constexpr int64_t kSyntheticTokens = int64_t{1} << 20;

std::string describe(const std::vector<std::string>& paths) {
  if (paths.empty()) return "the built-in text";
  return paths.front() + (paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "");
}

/// Records are cut to fit sequences of `length`.
LanguageData open_data(Rank& rank, const ModelSource& source, int64_t vocab_size,
                       const std::vector<std::string>& paths, int64_t length) {
  if (is_synthetic(paths)) {
    return {Tokens::random(kSyntheticTokens + length, vocab_size, derive_key(rank.seed(), "data"))};
  }
  if (paths.empty()) {
    return {.tokens = Tokens::from_values(source.open_tokenizer()->encode(default_text()), describe(paths)),
            .tokenizer = source.open_tokenizer()};
  }
  LanguageData data = open_language_data(
      rank, {paths.begin(), paths.end()},
      {.open_tokenizer = [&] { return source.open_tokenizer(); }, .longest_record = length + 1});
  require<InputError>(!data.records || data.records->count > 0,
                      "every prompt in {} is longer than --seq-len {}, which leaves nothing to predict",
                      describe(paths), length);
  require<InputError>(data.tokens.size() >= 2, "{} has {} tokens, too few to predict one", describe(paths),
                      data.tokens.size());
  return data;
}

std::string describe(const std::vector<std::string>& paths, const LanguageData& data, int64_t length) {
  const std::string tokens = fmt::format("{} {}", data.tokens.size(),
                                         data.tokenizer && data.tokenizer->is_bytes() ? "bytes" : "tokens");
  if (!data.records) return fmt::format("{}, {}, in sequences of {}", describe(paths), tokens, length);
  const Records& records = *data.records;
  std::string text =
      fmt::format("{}, {} in {} records, {} truncated at --seq-len {}", describe(paths), tokens,
                  records.count + records.dropped, records.truncated + records.dropped, length);
  if (records.dropped > 0)
    text += fmt::format(" ({} left out, with no room after the prompt)", records.dropped);
  return text;
}

int64_t longest_sequence(const LanguageData& data, int64_t length) {
  return data.records ? data.records->longest - 1 : length;
}

std::function<Scores(int64_t)> make_evaluation(Rank& rank, LanguageModel& model, const LanguageData& data,
                                               int64_t length) {
  Scores counts;
  if (data.records) counts.emplace_back("truncated", data.records->truncated + data.records->dropped);
  return
      [&rank, &model, counts, objective = next_token_objective(model, {data, length, /*keeps_rest=*/true})](
          int64_t micro_batch_size) {
        const MeanLoss loss = evaluate_loss(rank, model, objective, micro_batch_size);
        Scores scores{{"loss", loss.mean}, {"tokens", loss.weight}};
        scores.insert(scores.end(), counts.begin(), counts.end());
        return scores;
      };
}

/// Continues the first prompt, or the first few words.
std::string show_sample(Rank& rank, LanguageModel& model, const LanguageData& data, int64_t length) {
  const Tokenizer::Info& tokenizer = data.tokenizer->info();
  const int64_t opening = std::min<int64_t>(ceil_div(length, 2), data.tokenizer->is_bytes() ? 16 : 8);
  TokenIds prompt(data.records ? (*data.records)[0].prompt_size : opening);
  data.tokens.read(0, prompt);
  // Each token may gather all the weights, so a large model gives a short sample.
  const int64_t weights = count_weights(model);
  GenerateOptions options{.max_tokens = std::min(std::clamp<int64_t>(4'000'000'000 / weights, 8, 240),
                                                 length + 1 - std::ssize(prompt)),
                          .sampling = {.temperature = 0.7},
                          .key = derive_key(rank.seed(), "sample"),
                          .vocab_size = tokenizer.vocab_size};
  if (tokenizer.end_of_text) options.stop_tokens = {*tokenizer.end_of_text};
  return "Sample:\n" + data.tokenizer->decode(prompt) +
         data.tokenizer->decode(generate(model, prompt, options));
}

Job job_of(std::unique_ptr<LanguageModel> owned, const Flags& flags) {
  LanguageModel& model = *owned;
  return {.model = std::move(owned),
          .units = model.large_parts(),
          .blocks = model.blocks(),
          .item = "tokens",
          .resolved = flags,
          .batch_size = 8,
          .adamw_lr = std::min(3e-3, 0.4 / static_cast<double>(model.info().width))};
}

Job make_stand_in(const Config& config, const Sequences& sequences) {
  std::unique_ptr<LanguageModel> owned = make_language_model(config);
  LanguageModel& model = *owned;
  Job job = job_of(std::move(owned), {});
  job.objective =
      with_inputs(next_token_objective(model, sequences), [length = sequences.longest()](int64_t rows) {
        return std::vector{Tensor::empty({rows, length}, int32), Tensor::empty({rows, length}, int32)};
      });
  return job;
}

void add_training(Job& job, Rank& rank, const Config& config, LanguageModel& model, const LanguageData& data,
                  int64_t length) {
  const std::vector<std::string>& paths = job.resolved.data;
  const Sequences sequences(data, length, /*keeps_rest=*/false);
  job.objective = next_token_objective(model, sequences);
  job.make_stand_in = std::bind_front(make_stand_in, config, sequences);
  const int64_t samples = job.objective.sample_count;
  require<InputError>(samples > 0,
                      "{} has {} tokens, too few for one sequence of --seq-len {} and its targets",
                      describe(paths), data.tokens.size(), length);
  job.data_description = describe(paths, data, length);
  if (job.resolved.command == Command::train)
    job.data_fingerprint = fingerprint_of(rank, data, model.info().vocab_size);
  job.items_per_sample = data.records ? ceil_div(data.tokens.size(), samples) - 1 : length;
  job.flops_per_sample = model.training_flops(job.items_per_sample);
  if (data.tokenizer)
    job.epilogue = [&rank, &model, data, length] { return show_sample(rank, model, data, length); };
}

}  // namespace

Job make_language_job(Rank& rank, const Flags& flags, const ModelSource& source) {
  const bool trains = flags.command != Command::eval;
  refuse_if(flags.image_size || flags.views || flags.crops || flags.min_crop || flags.temperature ||
                flags.no_augment || flags.no_sync_batch_norm || (!trains && !flags.data.empty()),
            "each of the flags for images", "needs a ResNet");
  std::unique_ptr<LanguageModel> owned = make_language_model(source.config);
  LanguageModel& model = *owned;
  const LanguageModel::Info& info = model.info();
  if (!source.weights.empty()) load_weights(model, info.kind, source.weights);
  Job job = job_of(std::move(owned), flags);
  if (!source.weights.empty()) job.loaded = &model;

  int64_t length = flags.seq_len.value_or(std::min(info.context_length, kLongestDefaultSequence));
  info.require_length(length, "--seq-len");
  const auto open = [&](const std::vector<std::string>& paths) {
    return open_data(rank, source, info.vocab_size, paths, length);
  };
  const LanguageData data = open(trains ? flags.data : flags.eval_data);
  if (!flags.seq_len && !data.records) length = std::min(length, data.tokens.size() - 1);
  job.resolved.seq_len = length;
  int64_t longest = longest_sequence(data, length);

  if (trains) {
    add_training(job, rank, source.config, model, data, length);
    job.exported = source.export_of(model);
  }
  if (!flags.eval_data.empty()) {
    const LanguageData held_out = trains ? open(flags.eval_data) : data;
    held_out.tokens.check_and_hash(rank, info.vocab_size);
    job.held_out_description = describe(flags.eval_data, held_out, length);
    const int64_t longest_held_out = longest_sequence(held_out, length);
    // The micro-batch size may have been fitted to the training records, which can be much shorter.
    job.evaluate = [evaluate = make_evaluation(rank, model, held_out, length), longest,
                    longest_held_out](int64_t size) {
      return evaluate(
          std::min(size, std::max({size * longest, kMicroBatchTokens, longest_held_out}) / longest_held_out));
    };
    longest = std::max(longest, longest_held_out);
  }
  job.micro_batch_size = std::max<int64_t>(1, kMicroBatchTokens / longest);
  return job;
}

}  // namespace sherd
