#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fsdp/options.h"
#include "tools/cli/model_source.h"
#include "train/objective.h"

namespace sherd {

/// What the commands need to know of one kind of model and data.
struct Job {
  std::unique_ptr<Module> model;
  std::vector<const Module*> units;
  WrapPolicy fp32_units;
  /// What --recompute checkpoints.
  std::vector<Module*> blocks;
  /// The part that was loaded from the model's folder, if any was.
  Module* loaded = nullptr;

  /// Empty for `sherd eval`.
  Objective objective;
  std::string data_description;
  /// Differs between training data that would give other samples, wherever its files lie. Empty if unknown.
  std::string data_fingerprint;
  /// For the settings that are printed, and for checking it before training.
  std::string held_out_description;
  Objective held_out;
  /// Scores the held-out data, if there is any, with at most so many samples in a forward. Collective.
  std::function<Scores(int64_t micro_batch_size)> evaluate;
  /// What speed is counted in, such as "tokens", and how many a sample has.
  std::string item;
  int64_t items_per_sample = 1;
  /// Of a forward and a backward, without recomputation.
  double flops_per_sample = 0;

  /// The flags, with what an image job chose for those that apply to it and were left open.
  Flags resolved;
  /// Defaults that suit the model.
  int64_t batch_size = 1;
  int64_t micro_batch_size = 1;
  double adamw_lr = 0;
  /// BatchNorm makes a step depend on its micro-batches, so by default it has just one.
  bool prefers_whole_batch = false;
  /// The loss compares samples with each other, so a step cannot be split at all.
  bool needs_whole_batch = false;

  /// Empty for `sherd eval`.
  std::optional<ModelExport> exported;
  /// Returns text to show after training, if there is any. Collective.
  std::function<std::string()> epilogue;
  /// For a rehearsal: a new model like this one, and an objective that reads no data, but gives inputs of the
  /// largest shapes that this one can. Empty for `sherd eval`.
  std::function<Job()> make_stand_in;
};

/// By --objective, or else by the kind of model.
Job make_job(Rank& rank, const Flags& flags, const ModelSource& source);
Job make_language_job(Rank& rank, const Flags& flags, const ModelSource& source);
Job make_image_job(Rank& rank, const Flags& flags, const ModelSource& source);

/// Applies --freeze and --recompute.
Job for_training(Job job, const Flags& flags);
/// An objective with another's loss, on what `inputs` makes for a count of samples.
Objective with_inputs(Objective objective, const std::function<std::vector<Tensor>(int64_t)>& inputs);

FsdpOptions resolve_sharding(const Flags& flags, const Job& job);

/// For a name that has passed its flag's check.
DType dtype_named(std::string_view name);
/// The elements of all of a model's parameters.
int64_t count_weights(Module& model);

/// Refuses a flag that was given but would have no effect.
void refuse_if(bool is_given, std::string_view flag, std::string_view reason);

}  // namespace sherd
