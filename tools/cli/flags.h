#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/machine_flags.h"

namespace sherd {

/// What a job is made for.
enum class Command : uint8_t { train, eval, plan };

/// The flags that describe a job. What is left open has a default that depends on the model and the data.
struct Flags : MachineFlags {
  Command command = Command::train;
  std::string model, tokenizer;
  std::optional<std::string> objective;
  /// `sherd eval` puts its --data in `eval_data`, and its --neighbours in `data`.
  std::vector<std::string> data, eval_data;
  std::string out;
  bool no_save = false;
  bool resume = false;
  std::optional<int64_t> save_every;
  int64_t keep_checkpoints = 2;
  bool json = false;

  std::optional<int64_t> seq_len, image_size, views;
  std::optional<std::string> crops;
  std::optional<double> min_crop, temperature;
  bool no_augment = false;
  bool no_sync_batch_norm = false;

  std::optional<int64_t> batch_size, micro_batch_size, steps, warmup_steps, eval_every;
  std::optional<double> epochs, lr;
  std::string optimizer = "adamw";
  std::string schedule = "cosine";
  double weight_decay = 0.1;
  double clip = 1;
  bool no_shuffle = false;
  std::vector<std::string> freeze;
  bool recompute = false;
  bool graph = false;
  bool offload = false;
  /// In bytes, for each rank.
  std::optional<int64_t> memory;
  std::string trace;
};

/// The heading in --help of the two groups below.
inline constexpr const char* kModelAndData = "Model and data";

/// --model, --tokenizer and --seed.
void add_model_flags(CommandLine& line, Flags& flags);
/// --objective, and the sizes of samples and batches. Returns --image-size.
Flag add_batch_flags(CommandLine& line, Flags& flags);

inline bool is_synthetic(const std::vector<std::string>& data) {
  return data.size() == 1 && data.front() == "synthetic";
}

}  // namespace sherd
