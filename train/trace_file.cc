#include "train/trace_file.h"

#include <algorithm>

#include "runtime/gather_text.h"
#include "runtime/json.h"

namespace sherd {

TraceFile::TraceFile(Rank& rank, const Path& path)
    : rank_(rank),
      origin_(rank.communicator().gather_values("a trace's start", std::vector{unix_seconds()}).front()),
      step_began_(unix_seconds()) {
  if (rank.index() == 0) {
    file_.emplace(path).append(
        R"([{"name": "process_name", "ph": "M", "pid": 0, "args": {"name": "sherd, a thread for each rank"}})");
  }
  rank.trace().start(rank.gpu());
}

void TraceFile::end_step(int64_t step) {
  std::vector<Trace::Entry> entries = rank_.trace().take();
  Trace::Entry step_entry{{"step", std::to_string(step)}, Trace::Kind::step, step_began_, unix_seconds()};
  step_entry.own_seconds = step_entry.end - step_entry.begin;
  if (++steps_ == 2) {
    totals_.clear();
    seconds_ = 0;
  }
  seconds_ += step_entry.own_seconds;
  for (const Trace::Entry& entry : entries) {
    if (!overlaps_kernels(entry.kind)) step_entry.own_seconds -= entry.own_seconds;
  }
  entries.push_back(step_entry);

  std::string events;
  for (const Trace::Entry& entry : entries) {
    Total& total = totals_[entry.kind == Trace::Kind::step ? "all else" : entry.name];
    total = {total.seconds + entry.own_seconds, total.calls + 1, total.bytes + entry.bytes};
    constexpr std::array kKinds{"step", "kernel", "collective", "wait"};
    Json event{{"name", entry.name},
               {"cat", kKinds[static_cast<size_t>(entry.kind)]},
               {"ph", "X"},
               {"pid", overlaps_kernels(entry.kind) ? static_cast<int>(entry.kind) : 0},
               {"tid", rank_.index()},
               {"ts", (entry.begin - origin_) * 1e6},
               {"dur", (entry.end - entry.begin) * 1e6},
               {"args", {{"of", entry.detail}}}};
    if (entry.kind == Trace::Kind::kernel) event["args"]["bytes"] = entry.bytes;
    if (!entry.path.empty()) event["args"]["path"] = entry.path;
    events += ",\n" + event.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  for (const std::string& text : gather_text(rank_.communicator(), "a trace", events)) {
    if (file_) file_->append(text);
  }
  rank_.trace().take();  // that was the trace's own work
  step_began_ = unix_seconds();
}

void TraceFile::finish() {
  if (file_) file_->append("]\n");
}

std::string TraceFile::table() const {
  std::vector<std::pair<std::string, Total>> rows(totals_.begin(), totals_.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  const int64_t steps = std::max<int64_t>(steps_ - 1, 1);
  std::string text = fmt::format("{:<28}{:>8}{:>12}{:>8}{:>10}", "in a step", "calls", "ms", "share", "GB/s");
  for (const auto& [name, total] : rows) {
    text += fmt::format("\n{:<28}{:>8}{:>12.2f}{:>7.1f}%", name, total.calls / steps,
                        1e3 * total.seconds / static_cast<double>(steps), 100 * total.seconds / seconds_);
    if (total.bytes > 0 && total.seconds > 0)
      text += fmt::format("{:>10.1f}", static_cast<double>(total.bytes) / total.seconds / 1e9);
  }
  return text;
}

}  // namespace sherd
