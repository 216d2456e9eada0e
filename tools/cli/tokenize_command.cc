#include "runtime/printable.h"
#include "tools/cli/job.h"
#include "train/data_files.h"
#include "train/language_data.h"
#include "train/token_files.h"

namespace sherd {
namespace {

/// Returns the file's folder.
Path prepare_output(const Path& file) {
  require<InputError>(is_token_file(file), "--out {} must end in .bin, by which token files are known",
                      file.string());
  require<InputError>(!is_taken(file), "--out {} exists already", file.string());
  Path folder = file.has_parent_path() ? file.parent_path() : ".";
  make_folder(folder);
  return folder;
}

void tokenize_on_rank(Rank& rank, const Flags& flags) {
  const ModelSource source(flags);
  const std::shared_ptr<const Tokenizer> tokenizer = source.open_tokenizer();
  const std::vector<Path> files = list_data_files({flags.data.begin(), flags.data.end()});
  for (const Path& file : files) {
    require<InputError>(!is_token_file(file), "{} holds tokens already", file.string());
  }
  const LanguageData data = open_language_data(
      rank, files,
      {.open_tokenizer = [&] { return source.open_tokenizer(); },
       .scratch_folder = prepare_output(flags.out),
       .refusal_of_prompts =
           "a token file cannot mark where a prompt ends. Give this file to sherd train as it is"});
  if (rank.index() != 0) return;
  const std::vector<Path> written = write_token_files(data.tokens, tokenizer->info().vocab_size, flags.out);
  if (flags.json) {
    fmt::print("{{\"tokens\": {}, \"files\": {}}}\n", data.tokens.size(), written.size());
  } else {
    fmt::print("Wrote {} {} to {}{}\n", data.tokens.size(),
               tokenizer->is_bytes() ? "bytes as tokens" : "tokens", printable(flags.out),
               written.size() > 1 ? " through " + printable(written.back().string()) : "");
  }
}

void run_tokenize(CommandLine& line) {
  Flags flags;
  add_model_flags(line, flags);
  const FlagList list = line.group(kModelAndData);
  list.add("--data", flags.data, not_empty(), "Text and JSON Lines files, or folders of them").require();
  list.add("--out", flags.out, not_empty(), "The new .bin file").require();
  list.add("--json", flags.json, "Print one JSON object");
  add_rank_flags(line, flags);
  line.parse();
  flags.device = "cpu";  // a GPU would only be kept from other jobs
  run_on_ranks(flags, [&](Rank& rank) { tokenize_on_rank(rank, flags); });
}

const Subcommand command("tokenize", "Write the tokens of some text as an llm.c token file.",
                         "  sherd tokenize --tokenizer gpt2/ --data books/ --out books.bin\n", run_tokenize);

}  // namespace
}  // namespace sherd
