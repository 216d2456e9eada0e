#include "train/run_folder.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <cmath>
#include <ctime>

#include "fsdp/checkpoints/folder.h"

namespace sherd {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOptionsHeading = "# Written by sherd train, and again at each --resume.\n";
constexpr std::string_view kLineStart = R"({"step": )";

Path nearest_existing(const Path& wanted) {
  Path path = fs::absolute(wanted);
  while (!is_taken(path) && path.has_relative_path()) path = path.parent_path();
  return path;
}

/// A write that was cut short may leave just the beginning of `start`.
bool may_begin_with(std::string_view text, std::string_view start) {
  return text.starts_with(start.substr(0, text.size()));
}

Path draft_of(const Path& file) { return file.string() + ".partial"; }

void require_own_options(const Path& path) {
  if (!is_taken(path)) return;
  const InputFile file(path);
  require<InputError>(
      may_begin_with(file.read_text(0, std::min(file.size(), std::ssize(kOptionsHeading))), kOptionsHeading),
      "{} was not written by sherd: move it, or choose another folder", path.string());
}

/// Nothing unless it is a whole line of sherd's metrics.
std::optional<int64_t> step_of(std::string_view line) {
  if (!line.starts_with(kLineStart) || !line.ends_with('}') ||
      line.find("\"reduce_scatters\"") == std::string_view::npos) {
    return std::nullopt;
  }
  int64_t step = 0;
  std::from_chars(line.data() + kLineStart.size(), line.data() + line.size(), step);
  return step;
}

/// What a kill or a power cut leaves of a line.
bool is_torn(std::string_view line) {
  return line.find('\0') != std::string_view::npos ||
         (may_begin_with(line, kLineStart) && !line.ends_with('}'));
}

/// Where the line of the last step that stays ends, before its newline. All after that must be sherd's own.
int64_t end_of_step(const Path& metrics, int64_t last_step) {
  const InputFile file(metrics);
  const std::shared_ptr<const std::byte> mapped = file.map();
  const std::string_view text(reinterpret_cast<const char*>(mapped.get()), file.size());
  int64_t kept = 0, number = 0, foreign = 0;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    std::string_view line = text.substr(begin, end - begin);
    if (line.ends_with('\r')) line.remove_suffix(1);
    ++number;
    const std::optional<int64_t> step = step_of(line);
    if (step && *step <= last_step) {
      kept = static_cast<int64_t>(end);
      foreign = 0;
    } else if (!step && !is_torn(line)) {
      foreign = number;
    }
  }
  require<InputError>(foreign == 0, "{}: line {} was not written by sherd, and resuming would drop it",
                      metrics.string(), foreign);
  return kept;
}

}  // namespace

std::string json_fields(const Scores& scores, std::string_view prefix) {
  std::string fields;
  for (const auto& [name, value] : scores) {
    fields += fmt::format(R"(, "{}{}": {})", prefix, name,
                          std::isfinite(value) ? fmt::format("{}", value) : "null");
  }
  return fields;
}

void RunPaths::require_writable() const {
  for (const Path& wanted : {folder, checkpoints()}) {
    const Path path = nearest_existing(wanted);
    const bool is_writable = access((path / ".").c_str(), W_OK) == 0;
    const int error = errno;
    require<InputError>(is_writable, "cannot write in the folder {}: {}", path.string(),
                        std::generic_category().message(error));
  }
}

std::optional<int64_t> RunPaths::free_bytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(nearest_existing(checkpoints()), error);
  if (error || space.capacity == 0) return std::nullopt;
  return std::min<uintmax_t>(space.available, INT64_MAX);
}

bool RunPaths::has_checkpoints() const { return !CheckpointFolder(checkpoints()).steps().empty(); }

Path RunFolder::make_fresh(const Path& parent) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  Path path = parent / stamp.data();
  for (int attempt = 2; !make_folder(path); ++attempt)
    path = parent / fmt::format("{}-{}", stamp.data(), attempt);
  return path;
}

RunFolder::RunFolder(const Path& path, bool resumes) : paths_{path} {
  std::error_code unreachable;
  require<InputError>(fs::is_directory(path, unreachable) || !is_taken(path), "{} is not a folder",
                      path.string());
  paths_.require_writable();
  for (const Path& part : {paths_.metrics(), paths_.model(), paths_.checkpoints(), paths_.options()}) {
    require<InputError>(
        resumes || !is_taken(part),
        "{} already holds a run ({} is there): give --resume to go on with it, or choose another folder",
        path.string(), part.filename().string());
  }
  if (is_taken(paths_.metrics())) lock(OutputFile::reopen(paths_.metrics()));
  require<InputError>(
      !is_taken(paths_.model()) || paths_.has_checkpoints(),
      "{} holds a model but no checkpoint to resume from. To train it further, give it as --model, "
      "with another --out",
      path.string());
  for (const Path& file : {paths_.options(), draft_of(paths_.options())}) require_own_options(file);
}

void RunFolder::lock(OutputFile metrics) {
  require<InputError>(metrics.try_lock(), "another run is using {}", paths_.folder.string());
  metrics_ = std::move(metrics);
}

void RunFolder::begin(int64_t steps_done, const std::string& options) {
  if (metrics_) {
    const int64_t kept = end_of_step(paths_.metrics(), steps_done);
    metrics_->truncate(kept);
    if (kept > 0) metrics_->append("\n");
  } else {
    make_folder(paths_.folder);
    require<InputError>(!is_taken(paths_.metrics()), "another run has begun in {}", paths_.folder.string());
    lock(OutputFile(paths_.metrics()));
  }
  write_options(options);
  events_.emplace(paths_.folder, steps_done + 1);
}

void RunFolder::write_options(const std::string& options) const {
  if (options.empty()) return;
  const Path draft = draft_of(paths_.options());
  fs::remove(draft);
  write_new_file(draft, std::string(kOptionsHeading) + options);
  rename_durably(draft, paths_.options());
}

void RunFolder::log(const StepReport& report) {
  Scores scalars{{"loss", report.result.loss}, {"grad_norm", report.result.grad_norm}, {"lr", report.lr}};
  metrics_.value().append(fmt::format(
      R"({}{}{}, "skipped": {}, "time": {:.6f}, "all_gathers": {}, "reduce_scatters": {}, "peak_bytes": {}{}}})"
      "\n",
      kLineStart, report.step, json_fields(scalars), !report.result.is_applied, report.time,
      report.collectives.all_gathers, report.collectives.reduce_scatters, report.peak_bytes,
      json_fields(report.scores, "eval_")));

  scalars.emplace_back("peak_bytes", report.peak_bytes);
  for (const auto& [name, value] : report.scores) scalars.emplace_back("eval_" + name, value);
  events_.value().add(report.step, report.time, scalars);
}

void RunFolder::sync() { metrics_.value().sync(); }

}  // namespace sherd
