#include "tools/cli/train_flags.h"

#include "train/run_folder.h"

namespace sherd {
namespace {

void add_train_flags(CommandLine& line, Flags& flags) {
  add_model_flags(line, flags);
  const Flag image_size = add_batch_flags(line, flags);
  const FlagList job = line.group(kModelAndData);
  job.add("--data", flags.data, not_empty(),
          "Text, .bin or image files, folders, or 'synthetic' (to train, text that ships with sherd)");
  job.add("--eval-data", flags.eval_data, not_empty(), "Held-out data");
  job.add("--eval-every", flags.eval_every, count_from(1),
          "Steps between scores of it (only after the last)");
  job.add("--freeze", flags.freeze, not_empty(),
          "Leave the parameters whose names match a pattern as they are");

  const FlagList run = line.group("The run's folder");
  run.add("--out", flags.out, not_empty(), "(a new one under runs/)");
  run.add("--trace", flags.trace, not_empty(),
          "Write a Chrome trace to this new file, and print the time by op");
  run.add("--resume", flags.resume,
          "Go on from the newest whole checkpoint in --out, with the run's options");
  run.add("--save-every", flags.save_every, count_from(1), "Steps between checkpoints (every 15 minutes)");
  run.add("--keep-checkpoints", flags.keep_checkpoints, count_from(1), "How many of the newest stay (2)");
  run.add("--no-save", flags.no_save, "Write neither checkpoints nor the final model");

  const FlagList steps = line.group("Training");
  const Flag count = steps.add("--steps", flags.steps, count_from(1),
                               "Optimizer steps (one epoch; at least 300 for fresh weights)");
  steps.add("--epochs", flags.epochs, from_to(1e-6, 1e6), "Passes over the data").exclude(count);
  steps.add("--optimizer", flags.optimizer, one_of({"adamw", "sgd"}), "(adamw)");
  steps.add("--lr", flags.lr, not_negative(), "Peak learning rate (by the model; 2e-5 for loaded weights)");
  steps.add("--schedule", flags.schedule, one_of({"cosine", "linear", "constant"}), "(cosine)");
  steps.add("--warmup-steps", flags.warmup_steps, count_from(0), "(5% of the steps, up to 2000)");
  steps.add("--weight-decay", flags.weight_decay, not_negative(),
            "On tensors of two or more dimensions (0.1)");
  steps.add("--clip", flags.clip, not_negative(),
            "The most that the gradient's norm may be; 0 for no limit (1)");
  steps.add("--no-shuffle", flags.no_shuffle, "Take the samples in their order");
  steps.add("--recompute", flags.recompute, "Checkpoint every block");
  steps.add("--offload", flags.offload, "On a GPU, keep shards and what --recompute saves in host memory");
  steps.add("--graph", flags.graph, "On a GPU, replay each step as one CUDA graph");

  const FlagList images = line.group("Images");
  const Flag views =
      images.add("--views", flags.views, count_from(2, 64), "Views of each image, for contrastive (2)");
  const Flag crops =
      images.add("--crops", flags.crops, not_empty(), "Views of several sizes, such as 2x224,6x96");
  crops.exclude(views);
  crops.exclude(image_size);
  images.add("--temperature", flags.temperature, from_to(1e-3, 1e3), "Of the contrastive loss (0.1)");
  images.add("--min-crop", flags.min_crop, from_to(1e-3, 1.0),
             "Least share of an image's area in a crop (0.08; more for small images)");
  images.add("--no-augment", flags.no_augment,
             "Classify the middle of each image, with no random crop or mirror");
  images.add("--no-sync-batch-norm", flags.no_sync_batch_norm,
             "Take batch statistics on each rank by itself");
  add_machine_flags(line, flags);
  line.group(kDevicesAndRanks)
      .add("--memory", flags.memory, byte_size(),
           "What each rank has for tensors, such as 80GiB (its GPU's, or its share of the host's)");
}

/// Whether it says what to do with a folder this once, rather than what the run is.
bool is_for_one_start(const Setting& setting) {
  return setting.name == "out" || setting.name == "resume" || setting.name == "no-save" ||
         setting.name == "trace";
}

/// A run may go on on another machine.
bool is_inherited(const Setting& setting) {
  const bool is_of_machine = setting.heading == kDevicesAndRanks || setting.name == "sharding" ||
                             setting.name == "shard-group" || setting.name == "graph" ||
                             setting.name == "offload";
  return !is_for_one_start(setting) && !is_of_machine;
}

/// Words that name no file, such as "synthetic" or a model in the cache, stay as they are.
void make_absolute(std::string& path) {
  if (is_taken(path)) path = std::filesystem::absolute(path);
}

}  // namespace

Flags read_train_flags(CommandLine& line) {
  Flags flags;
  std::string config;
  line.group("Options").add("--config", config, not_empty(),
                            "A TOML file of options, such as lr = 3e-4. Flags override it.");
  add_train_flags(line, flags);
  line.parse();
  if (!config.empty()) line.read_options(config, [](const Setting&) { return true; });
  require<InputError>(!flags.resume || !flags.out.empty(), "--resume needs --out, the folder of the run");
  if (const RunPaths run{flags.out}; flags.resume && is_taken(run.options()) && run.has_checkpoints()) {
    line.read_options(run.options(), is_inherited);
  }
  return flags;
}

std::vector<Setting> settings_of(Flags flags) {
  CommandLine line;
  add_train_flags(line, flags);
  return line.settings();
}

std::string options_file_for(Flags flags) {
  make_absolute(flags.model);
  make_absolute(flags.tokenizer);
  for (std::vector<std::string>* data : {&flags.data, &flags.eval_data}) {
    if (!is_synthetic(*data)) std::ranges::for_each(*data, make_absolute);
  }
  std::string text;
  for (const Setting& setting : settings_of(std::move(flags))) {
    if (!setting.value.empty() && !is_for_one_start(setting))
      text += setting.name + " = " + setting.value + "\n";
  }
  return text;
}

}  // namespace sherd
