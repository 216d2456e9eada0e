#include "tools/cli/run_identity.h"

#include <algorithm>
#include <array>

#include "kernels/algebra.h"
#include "runtime/json.h"
#include "tools/cli/train_flags.h"

namespace sherd {
namespace {

// Checkpoints hold all of these names, so they cannot change.
constexpr const char* kIdentityNote = "run.json";
constexpr std::string_view kExportNotes = "export/";
constexpr const char *kData = "data", *kWeights = "weights", *kConfigField = "config.";
constexpr std::array kFixedFlags{
    "batch-size",  "clip",      "crops",        "freeze",      "image-size",
    "lr",          "min-crop",  "no-augment",   "no-shuffle",  "no-sync-batch-norm",
    "objective",   "optimizer", "schedule",     "seed",        "seq-len",
    "temperature", "views",     "warmup-steps", "weight-decay"};

/// Tells loaded models apart by the first elements of each parameter, wherever their folders lie.
std::string fingerprint_of(Module* loaded) {
  if (loaded == nullptr) return "fresh";
  uint64_t hash = 0;
  for (const Parameter& parameter : loaded->parameters()) {
    const Tensor start = kernels::zeros({std::min<int64_t>(parameter.shape().numel(), 64)});
    parameter.initializer()(start, 0, 0);
    const auto bytes = start.host_bytes();
    hash += derive_key(0, std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }
  return fmt::format("{:016x}", hash);
}

std::string describe_difference(const std::string& name, const std::string& now, const std::string& before) {
  if (name == kData) return "--data, as the model reads it, is not what the run trained on";
  if (name == kWeights) return "--model has other weights than the run began with";
  const auto show = [](const std::string& value) { return value.empty() ? "not set" : value; };
  const std::string subject =
      name.starts_with(kConfigField) ? "the model's " + name.substr(name.find('.') + 1) : name;
  return fmt::format("{:.200} is {:.200}, but in the run it is {:.200}", subject, show(now), show(before));
}

}  // namespace

RunIdentity::RunIdentity(const Flags& resolved, const ModelSource& source, const Job& job)
    : traits_{{kData, job.data_fingerprint}, {kWeights, fingerprint_of(job.loaded)}} {
  Flags flags = resolved;
  std::ranges::sort(flags.freeze);
  for (const Setting& setting : settings_of(flags)) {
    if (std::ranges::count(kFixedFlags, setting.name) > 0) traits_["--" + setting.name] = setting.value;
  }
  for (const auto& [key, value] : source.config_fields()) traits_[kConfigField + key] = value;
}

Notes RunIdentity::notes_with(const ModelExport& exported) const {
  const ExportPlan plan(*exported.model, exported.kind, exported.config, exported.files);
  Notes notes{{kIdentityNote, Json(traits_).dump()}};
  for (auto& [name, contents] : plan.to_files())
    notes[std::string(kExportNotes) + name] = std::move(contents);
  return notes;
}

void RunIdentity::require_same(const Notes& notes, const Path& run) const {
  require<InputError>(notes.contains(kIdentityNote), "the checkpoints in {} were not written by sherd train",
                      run.string());
  const Json stored = parse_json_object(notes.at(kIdentityNote), kIdentityNote);
  require<InputError>(std::ranges::all_of(stored, &Json::is_string), "a checkpoint in {} has a damaged {}",
                      run.string(), kIdentityNote);
  auto before = stored.get<std::map<std::string, std::string>>();
  // A flag that the run's release did not have is no contradiction, but a new field of the config is.
  for (const auto& [name, value] : traits_) {
    if (name.starts_with(kConfigField)) before.try_emplace(name);
  }
  std::string differences;
  for (const auto& [name, value] : before) {
    const std::string now = traits_.contains(name) ? traits_.at(name) : "";
    if (now != value) differences += "\n  " + describe_difference(name, now, value);
  }
  require<InputError>(differences.empty(), "cannot resume {} with settings that contradict it:{}",
                      run.string(), differences);
}

ExportPlan export_plan_in(CheckpointReader& checkpoint) {
  ModelFiles files;
  for (auto& [name, contents] : checkpoint.notes()) {
    if (name.starts_with(kExportNotes)) files[name.substr(kExportNotes.size())] = std::move(contents);
  }
  require<InputError>(!files.empty(),
                      "{} was not written by sherd train, so it does not say what model it is",
                      checkpoint.path().string());
  return ExportPlan::from_files(std::move(files));
}

}  // namespace sherd
