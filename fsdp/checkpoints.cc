#include "fsdp/checkpoints.h"

#include <algorithm>
#include <set>

#include "fsdp/checkpoints/shard_writer.h"
#include "kernels/algebra.h"
#include "runtime/gather_text.h"

namespace sherd {
namespace {

void require_fit(const CheckpointReader& reader, const std::vector<StateEntry>& entries,
                 const std::map<std::string, int64_t>& update_counts) {
  const Manifest& manifest = reader.manifest();
  const std::string origin = reader.path().string();
  std::set<std::string> wanted;
  for (const StateEntry& entry : entries) {
    const auto found = manifest.tensors.find(entry.name);
    require<InputError>(found != manifest.tensors.end(), "{} lacks {}", origin, entry.name);
    require<InputError>(found->second.shape == entry.shape(), "{}: {} has shape {}, not {}", origin,
                        entry.name, found->second.shape, entry.shape());
    wanted.insert(entry.name);
  }
  for (const auto& [name, entry] : manifest.tensors) {
    require<InputError>(wanted.contains(name) || name.starts_with(Manifest::kNote), "{}: {} has no place",
                        origin, name);
  }
  for (const auto& [name, count] : update_counts) {
    require<InputError>(manifest.updates.contains(name), "{}: {} was frozen", origin, name);
  }
}

}  // namespace

Checkpoints::Checkpoints(Optimizer& optimizer, Path folder, const CheckpointOptions& options)
    : optimizer_(optimizer),
      fsdp_(optimizer.fsdp()),
      rank_(fsdp_.root_.rank),
      folder_(std::move(folder)),
      options_(options) {
  require(options.keep >= 1, "at least one checkpoint must be kept, not {}", options.keep);
}

Checkpoints::~Checkpoints() = default;

std::vector<StateEntry> Checkpoints::entries() const {
  std::vector<StateEntry> all;
  for (const auto& [prefix, group] : {std::pair(Manifest::kModel, fsdp_.entries()),
                                      std::pair(Manifest::kOptimizer, optimizer_.entries())}) {
    for (const StateEntry& entry : group) all.emplace_back(entry).name.insert(0, prefix);
  }
  std::ranges::sort(all, {}, &StateEntry::name);  // as they lie in the files
  return all;
}

std::optional<Resumed> Checkpoints::resume(const Vet& vet) {
  finish();
  const std::vector<int64_t> steps = folder_.steps();
  rank_.communicator().barrier(fmt::format("resuming from {} checkpoints, up to step {}", steps.size(),
                                           steps.empty() ? 0 : steps.front()));
  std::vector<std::string> faults;
  for (const int64_t step : steps) {
    try {
      Resumed resumed = load(path_of(step), vet);
      for (size_t i = 0; i < faults.size(); ++i) {
        const std::string place = rank_.index() == 0 ? folder_.set_aside(steps[i]).string() : "";
        resumed.damaged.push_back(fmt::format("{}. That checkpoint is now {}", faults[i],
                                              gather_text(rank_.communicator(), "damage", place).front()));
      }
      return resumed;
    } catch (const DamagedCheckpoint& error) {
      faults.emplace_back(error.what());
    }
  }
  std::string listed;
  for (const std::string& fault : faults) listed += "\n  " + fault;
  require<InputError>(faults.empty(), "every checkpoint in {} is damaged:{}", folder_.path().string(),
                      listed);
  return std::nullopt;
}

Resumed Checkpoints::load(const Path& checkpoint, const Vet& vet) {
  fsdp_.require_idle("load a checkpoint");
  finish();
  Resumed resumed;
  std::string own_fault;
  try {
    CheckpointReader reader(checkpoint);
    resumed = {reader.step(), reader.notes()};
    if (vet) vet(resumed);
    restore(reader);
  } catch (const DamagedCheckpoint& error) {
    own_fault = error.what();
  }
  // Each rank has seen only its own part.
  for (const std::string& fault : gather_text(rank_.communicator(), "loading a checkpoint", own_fault)) {
    if (!fault.empty()) throw DamagedCheckpoint(fault);
  }
  return resumed;
}

void Checkpoints::restore(CheckpointReader& reader) {
  const std::vector<StateEntry> all = entries();
  require_fit(reader, all, optimizer_.update_counts());
  fsdp_.on_weights_changed();
  fsdp_.clear_gradients();
  for (const StateEntry& entry : all) reader.read(entry.name, entry.kept(), entry.part());

  const Manifest& manifest = reader.manifest();
  optimizer_.set_update_counts(manifest.updates);
  if (fsdp_.loss_scale_ && !manifest.loss_scale.empty()) fsdp_.loss_scale_->restore(manifest.loss_scale);
  // A rank that is new has a sequence of keys of its own, so it repeats none wherever it begins.
  rank_.keys().drawn = manifest.draws.at(rank_.index() < std::ssize(manifest.draws) ? rank_.index() : 0);
}

void Checkpoints::save(int64_t step, const Notes& notes) {
  start_save(step, notes);
  finish();
}

void Checkpoints::start_save(int64_t step, const Notes& notes) {
  fsdp_.require_idle("save a checkpoint");
  finish();
  const bool is_lead = rank_.index() == 0;
  if (is_lead) folder_.begin(step);
  rank_.communicator().barrier(fmt::format("saving step {}", step));

  manifest_ = {.step = step, .draws = {rank_.keys().drawn}};
  auto writer = std::make_unique<ShardWriter>(rank_.index());
  for (const StateEntry& entry : entries()) {
    if (!entry.buffer->is_first_replica()) continue;
    // The next forward changes buffers, so they are copied. The rest changes only in an update.
    const bool is_buffer = fsdp_.holds_buffers(*entry.buffer);
    writer->add(entry.name, entry.shape(), entry.kept(),
                is_buffer ? kernels::copy(entry.part(), fp32) : entry.part());
  }
  if (is_lead) {
    manifest_.updates = optimizer_.update_counts();
    if (fsdp_.loss_scale_) manifest_.loss_scale = fsdp_.loss_scale_->state();
    for (const auto& [name, text] : notes) writer->add_text(Manifest::kNote + name, text);
  }
  fsdp_.saving_.push_back(writer->start(folder_.partial_path_of(step)));
  writer_ = std::move(writer);
}

void Checkpoints::poll() {
  if (writer_ && !rank_.communicator().any("writing a checkpoint", !writer_->is_done())) commit();
  if (committing_.valid() && committing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    committing_.get();
  }
}

void Checkpoints::finish() {
  if (writer_) commit();
  if (committing_.valid()) committing_.get();
  rank_.communicator().barrier("finishing a checkpoint");
}

void Checkpoints::commit() {
  manifest_.tensors = std::exchange(writer_, nullptr)->finish();
  std::vector<std::string> shares =
      gather_text(rank_.communicator(), "a checkpoint's parts", manifest_.text());
  if (rank_.index() != 0) return;
  committing_ =
      std::async(std::launch::async, [folder = folder_, keep = keeps_all_ ? INT32_MAX : options_.keep,
                                      whole = std::move(manifest_), all = std::move(shares)]() mutable {
        for (const std::string& share : std::span(all).subspan(1))
          whole.merge(Manifest::parse(share, "a rank's share"));
        folder.commit(whole);
        folder.prune(keep);
      });
}

}  // namespace sherd
