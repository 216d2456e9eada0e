#include "fsdp/checkpoints/folder.h"

#include <algorithm>
#include <charconv>
#include <ranges>

namespace sherd {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPartial = ".partial";

std::string name_of(int64_t step) { return fmt::format("step-{:08}", step); }

/// The number after the first hyphen, or zero.
template <class T>
T number_in(std::string_view name) {
  T number = 0;
  const std::string_view digits = name.substr(name.find('-') + 1);
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

bool is_checkpoint_file(const fs::directory_entry& file) {
  const std::string name = file.path().filename().string();
  return fs::is_regular_file(file.symlink_status()) &&
         (name == Manifest::kFileName || name == Manifest::file_name_of(number_in<int>(name)));
}

std::vector<fs::directory_entry> list(const Path& folder) { return {fs::directory_iterator(folder), {}}; }

bool is_plain_folder(const Path& path) { return fs::is_directory(fs::symlink_status(path)); }

void remove_checkpoint(const Path& folder) {
  if (!is_plain_folder(folder)) return;
  for (const fs::directory_entry& file : list(folder)) {
    if (is_checkpoint_file(file)) fs::remove(file);
  }
  std::error_code not_empty;
  fs::remove(folder, not_empty);
}

}  // namespace

Path CheckpointFolder::path_of(int64_t step) const { return path_ / name_of(step); }
Path CheckpointFolder::partial_path_of(int64_t step) const { return path_ / (name_of(step) + kPartial); }

std::vector<int64_t> CheckpointFolder::steps() const { return steps_with(""); }

std::vector<int64_t> CheckpointFolder::steps_with(std::string_view suffix) const try {
  std::vector<int64_t> found;
  if (!is_taken(path_)) return found;
  for (const fs::directory_entry& entry : list(path_)) {
    const std::string name = entry.path().filename().string();
    if (const auto step = number_in<int64_t>(name); name == name_of(step).append(suffix))
      found.push_back(step);
  }
  std::ranges::sort(found, std::greater());
  return found;
} catch (const fs::filesystem_error& error) {
  fail<InputError>("cannot read the folder {}: {}", path_.string(), error.code().message());
}

void CheckpointFolder::begin(int64_t step) const {
  const std::vector<int64_t> finished = steps();
  require(step >= 0 && (finished.empty() || finished.front() < step),
          "cannot save step {} in {}: steps count from 0, and must be later than those that it holds", step,
          path_.string());
  for (const int64_t unfinished : steps_with(kPartial)) remove_checkpoint(partial_path_of(unfinished));
  std::error_code error;
  fs::create_directories(partial_path_of(step), error);
  require(!error, "cannot create the folder {}: {}", partial_path_of(step).string(), error.message());
  if (finished.empty()) sync_folder(path_ / "..");
}

void CheckpointFolder::commit(const Manifest& manifest) const {
  const Path partial = partial_path_of(manifest.step);
  write_new_file(partial / Manifest::kFileName, manifest.text());
  sync_folder(partial);
  rename_durably(partial, path_of(manifest.step));
}

void CheckpointFolder::prune(int64_t keep) const {
  for (const int64_t step : steps() | std::views::drop(keep)) {
    if (!is_plain_folder(path_of(step)) || is_taken(partial_path_of(step)) ||
        !std::ranges::all_of(list(path_of(step)), is_checkpoint_file)) {
      continue;
    }
    rename_durably(path_of(step), partial_path_of(step));  // so that half of one never looks finished
    remove_checkpoint(partial_path_of(step));
  }
}

Path CheckpointFolder::set_aside(int64_t step) const {
  return move_aside(path_of(step), path_ / (name_of(step) + ".damaged"));
}

}  // namespace sherd
