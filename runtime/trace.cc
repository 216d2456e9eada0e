#include "runtime/trace.h"

#include <chrono>
#include <utility>

#include "runtime/gpu.h"

namespace sherd {

void Trace::start(Gpu* gpu) {
  thread_ = std::this_thread::get_id();
  is_recording_ = true;
  gpu_ = gpu;
}

void Trace::stop() {
  is_recording_ = false;
  closed_.clear();
}

std::vector<Trace::Entry> Trace::take() {
  const std::vector<double> times = gpu_ != nullptr ? gpu_->take_timestamps() : std::vector<double>();
  for (Entry& entry : closed_) {
    if (!entry.timestamps) continue;
    entry.begin = times.at(entry.timestamps->first);
    entry.end = times.at(entry.timestamps->second);
    entry.own_seconds = entry.end - entry.begin;
  }
  return std::exchange(closed_, {});
}

void Trace::record_path(std::string_view path) {
  if (open_.empty()) return;
  std::string& paths = open_.back().path;
  if (paths.find(path) == std::string::npos) paths.append(paths.empty() ? "" : " + ").append(path);
}

size_t Trace::record_timestamp(GpuQueue& queue) { return gpu_->record_timestamp(queue); }

void Trace::open(Kind kind, Description description) {
  if (gpu_ != nullptr) gpu_->begin_range(description.name);
  open_.push_back({std::move(description), kind, unix_seconds()});
}

void Trace::close() {
  Entry& entry = closed_.emplace_back(std::move(open_.back()));
  open_.pop_back();
  entry.end = unix_seconds();
  entry.own_seconds += entry.end - entry.begin;
  if (!open_.empty()) open_.back().own_seconds -= entry.end - entry.begin;
  if (gpu_ != nullptr) gpu_->end_range();
}

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace sherd
