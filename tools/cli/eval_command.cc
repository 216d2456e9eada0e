#include "fsdp/fsdp.h"
#include "tools/cli/job.h"
#include "train/progress.h"
#include "train/run_folder.h"

namespace sherd {
namespace {

void evaluate_on_rank(Rank& rank, const Flags& flags) {
  const ModelSource source(flags);
  const Job job = make_job(rank, flags, source);
  const Fsdp fsdp(rank, *job.model, resolve_sharding(flags, job));
  const int64_t share_of_batch =
      flags.batch_size ? ceil_div(*flags.batch_size, rank.world_size()) : job.micro_batch_size;
  const Scores scores = job.evaluate(flags.micro_batch_size.value_or(share_of_batch));
  if (rank.index() != 0) return;
  if (flags.json) {
    fmt::print("{{{}}}\n", json_fields(scores).substr(std::string_view(", ").size()));
  } else {
    fmt::print("{}\n", describe_scores(scores));
  }
}

void run_eval(CommandLine& line) {
  Flags flags;
  flags.command = Command::eval;
  add_model_flags(line, flags);
  add_batch_flags(line, flags);
  const FlagList job = line.group(kModelAndData);
  job.add("--data", flags.eval_data, not_empty(), "What to score").require();
  job.add("--neighbours", flags.data, not_empty(),
          "Labelled images for a nearest-neighbour probe of a ResNet's features");
  job.add("--json", flags.json, "Print one JSON object");
  add_machine_flags(line, flags);
  line.parse();
  run_on_ranks(flags, [&](Rank& rank) { evaluate_on_rank(rank, flags); });
}

const Subcommand command("eval", "Score a model on data, counting each target once.",
                         "  sherd eval --model tuned/model --data held-out.txt --json\n", run_eval);

}  // namespace
}  // namespace sherd
