#include "fsdp/checkpoints/folder.h"
#include "runtime/printable.h"
#include "tools/cli/run_identity.h"
#include "train/run_folder.h"

namespace sherd {
namespace {

struct ExportFlags {
  std::string checkpoint, out;
  std::string dtype = "fp32";
  bool json = false;
};

/// The checkpoints that a folder stands for, newest first.
std::vector<Path> checkpoints_in(const Path& path) {
  require<InputError>(is_taken(path), "--checkpoint {}: there is no such folder", path.string());
  if (is_taken(path / Manifest::kFileName) || is_taken(path / Manifest::file_name_of(0))) return {path};
  const RunPaths run{path};
  const CheckpointFolder folder(is_taken(run.checkpoints()) ? run.checkpoints() : path);
  std::vector<Path> all;
  for (const int64_t step : folder.steps()) all.push_back(folder.path_of(step));
  require<InputError>(!all.empty(), "{} is not a checkpoint, and holds none", path.string());
  return all;
}

/// Returns its step.
int64_t export_checkpoint(const Path& checkpoint, const ExportFlags& flags) {
  CheckpointReader reader(checkpoint);
  const auto read = [&](const std::string& parameter, Range elements) {
    return reader.weights(parameter, elements);
  };
  export_model(export_plan_in(reader), read, flags.out, dtype_named(flags.dtype));
  return reader.step();
}

void export_newest_whole(const ExportFlags& flags) {
  std::string faults;
  for (const Path& checkpoint : checkpoints_in(flags.checkpoint)) {
    try {
      const int64_t step = export_checkpoint(checkpoint, flags);
      if (!faults.empty()) fmt::print(stderr, "warning: passed over what is damaged:{}\n", printable(faults));
      if (flags.json) {
        fmt::print("{{\"step\": {}}}\n", step);
      } else {
        fmt::print("Saved the model of step {} in {}\n", step, printable(flags.out));
      }
      return;
    } catch (const DamagedCheckpoint& error) {
      faults += fmt::format("\n  {}", error.what());
    }
  }
  fail<InputError>("{} has no checkpoint that is not damaged:{}", flags.checkpoint, faults);
}

void run_export(CommandLine& line) {
  ExportFlags flags;
  const FlagList list = line.group("Export");
  list.add("--checkpoint", flags.checkpoint, not_empty(), "One checkpoint, or a run's folder for its newest")
      .require();
  list.add("--out", flags.out, not_empty(), "A new or empty folder").require();
  list.add("--dtype", flags.dtype, one_of({"bf16", "fp16", "fp32"}), "(fp32)");
  list.add("--json", flags.json, "Print one JSON object");
  line.parse();
  MachineFlags machine;
  machine.device = "cpu";
  machine.launch.rank.threads = 1;  // more would only wait for the disk
  run_on_ranks(machine, [&](Rank& rank) {
    if (rank.index() == 0) export_newest_whole(flags);
  });
}

const Subcommand command("export", "Write a checkpoint as a Hugging Face folder.",
                         "  sherd export --checkpoint tuned --out tuned-bf16 --dtype bf16\n", run_export);

}  // namespace
}  // namespace sherd
