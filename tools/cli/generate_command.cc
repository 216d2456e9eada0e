#include <algorithm>
#include <bit>

#include "fsdp/fsdp.h"
#include "models/generate.h"
#include "runtime/json.h"
#include "runtime/printable.h"
#include "tools/cli/job.h"

namespace sherd {
namespace {

constexpr int64_t kDefaultTokens = 256;

struct Request {
  std::string prompt;
  std::optional<int64_t> max_tokens, top_k;
  std::optional<double> temperature, top_p;
};

/// Prints text as it comes, but holds back a character whose last bytes may be in the next token.
class TextStream {
 public:
  void write(const std::string& bytes) {
    pending_ += bytes;
    const auto last = std::ranges::find_if(pending_.rbegin(), pending_.rend(),
                                           [](unsigned char c) { return std::countl_one(c) != 1; });
    const int64_t held = last - pending_.rbegin() + 1;
    const bool is_cut = last != pending_.rend() && held < std::countl_one(static_cast<unsigned char>(*last));
    print(pending_.size() - (is_cut ? held : 0));
  }
  void finish() { write("\n"); }

 private:
  void print(size_t count) {
    fmt::print("{}", printable(pending_.substr(0, count)));
    flush_output();
    pending_.erase(0, count);
  }

  std::string pending_;
};

Sampling resolve_sampling(const Request& request) {
  const bool filters = request.top_k || request.top_p;
  return {request.temperature.value_or(filters ? 1 : 0), request.top_k.value_or(0),
          request.top_p.value_or(1)};
}

int64_t resolve_count(const Request& request, const LanguageModel::Info& info, int64_t prompt_length) {
  info.require_length(prompt_length, "the prompt's length");
  const int64_t room = info.room_after(prompt_length);
  const int64_t count = request.max_tokens.value_or(std::min(kDefaultTokens, room));
  require<InputError>(count <= room,
                      "--max-tokens {}: a prompt of {} tokens leaves room for {} in the model's {}", count,
                      prompt_length, room, info.limit.cause);
  return count;
}

void warn_of_nonsense(const ModelSource& source, const LanguageModel::Info& info) {
  const Tokenizer& tokenizer = *source.open_tokenizer();
  if (source.weights.empty()) {
    fmt::print(stderr,
               "warning: a config gives untrained weights. For trained ones, give a model's folder\n");
  } else if (tokenizer.is_bytes() && info.vocab_size > tokenizer.info().vocab_size) {
    fmt::print(stderr,
               "warning: the model has no tokenizer, so text is bytes. If it learnt from tokens, give "
               "--tokenizer\n");
  }
}

void generate_on_rank(Rank& rank, const Flags& flags, const Request& request) {
  const ModelSource source(flags);
  const std::unique_ptr<LanguageModel> model = make_language_model(source.config);
  if (!source.weights.empty()) load_weights(*model, model->info().kind, source.weights);
  const std::shared_ptr<const Tokenizer> tokenizer = source.open_tokenizer();
  const TokenIds prompt = tokenizer->encode_prompt(request.prompt);
  require<InputError>(!prompt.empty(),
                      "--prompt is empty, and the tokenizer has no token to begin a text with");
  GenerateOptions options{.max_tokens = resolve_count(request, model->info(), std::ssize(prompt)),
                          .sampling = resolve_sampling(request),
                          .key = derive_key(rank.seed(), "generate"),
                          .stop_tokens = source.stop_tokens(),
                          .vocab_size = tokenizer->info().vocab_size};

  FsdpOptions sharding = resolve_sharding(flags, {.units = model->large_parts()});
  if (sharding.sharding != Sharding::none)
    sharding.sharding = Sharding::grad_op;  // gathers once for all tokens
  const Fsdp fsdp(rank, *model, sharding);

  const bool is_lead = rank.index() == 0, streams = is_lead && !flags.json;
  if (is_lead) warn_of_nonsense(source, model->info());
  TextStream stream;
  if (streams) {
    stream.write(request.prompt);
    options.on_token = [&](int32_t token) { stream.write(tokenizer->decode(std::span(&token, 1))); };
  }
  const TokenIds made = generate(*model, prompt, options);
  if (streams) stream.finish();
  if (is_lead && flags.json) {
    const Json result{{"text", tokenizer->decode(made)},
                      {"tokens", made.size()},
                      {"stop", std::ssize(made) < options.max_tokens ? "end_of_text" : "max_tokens"}};
    fmt::print("{}\n", result.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
  }
}

void run_generate(CommandLine& line) {
  Flags flags;
  Request request;
  add_model_flags(line, flags);
  const FlagList list = line.group("Generating");
  list.add("--prompt", request.prompt, any_text(), "The text to continue (none)");
  list.add("--max-tokens", request.max_tokens, count_from(0), "The most tokens to add (256, or what fits)");
  list.add("--temperature", request.temperature, not_negative(),
           "0 takes the likeliest token (0; with --top-k or --top-p, 1)");
  list.add("--top-k", request.top_k, count_from(0),
           "Draw from this many of the likeliest tokens (0, for all)");
  list.add("--top-p", request.top_p, from_to(0, 1),
           "Draw from the likeliest tokens whose chances reach this (1)");
  list.add("--json", flags.json, "Print one JSON object");
  add_machine_flags(line, flags);
  line.parse();
  require<InputError>(!flags.model.empty(), "--model is required: a model's folder, such as my-run/model");
  run_on_ranks(flags, [&](Rank& rank) { generate_on_rank(rank, flags, request); });
}

const Subcommand command(
    "generate", "Continue a text with the model that --model names.",
    "  sherd generate --model tuned/model --prompt Once --max-tokens 50 --temperature 0\n", run_generate);

}  // namespace
}  // namespace sherd
