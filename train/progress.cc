#include "train/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/printable.h"

namespace sherd {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kRedrawEvery{0.1};
constexpr Seconds kLineEvery{30};
constexpr int64_t kLeastLines = 20;

std::string as_clock(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

int columns_of(FILE* terminal) {
  winsize size{};
  return ioctl(fileno(terminal), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string describe_scores(const Scores& scores) {
  std::string text;
  for (const auto& [name, value] : scores) {
    text += fmt::format("{}{} {:.{}f}", text.empty() ? "" : "  ", name, value, name == "tokens" ? 0 : 4);
  }
  return text;
}

Progress::Progress(FILE* out, Workload work)
    : out_(out),
      // mpirun gives its ranks a terminal for output, even if its own goes to a file, but a pipe for errors.
      is_terminal_(isatty(fileno(out)) != 0 && isatty(STDERR_FILENO) != 0),
      work_(std::move(work)) {}

Progress::~Progress() {
  if (is_line_open_) std::fputc('\n', out_);
}

void Progress::show(const StepReport& report) {
  const Clock::time_point now = Clock::now();
  const std::string& fault = report.result.fault;
  if (std::exchange(fault_, fault) != fault && !fault.empty()) announce(report.step, "skipped: " + fault);
  if (!report.scores.empty()) announce(report.step, "held out: " + describe_scores(report.scores));
  const bool is_first = ++steps_seen_ == 1;
  const bool is_milestone =
      is_first || report.step == work_.steps || report.step % ceil_div(work_.steps, kLeastLines) == 0;
  if (!is_milestone && now - shown_ < (is_terminal_ ? kRedrawEvery : kLineEvery)) return;

  const double seconds_per_step =
      Seconds(now - started_).count() / static_cast<double>(std::max<int64_t>(1, steps_seen_ - 1));
  if (is_first) started_ = now;  // the first step warms up, and would distort the rate
  shown_ = now;
  if (is_terminal_) {
    draw_bar(static_cast<double>(report.step) / static_cast<double>(work_.steps),
             describe(report, seconds_per_step));
  } else {
    fmt::print(out_, "{}\n", describe(report, seconds_per_step));
  }
  std::fflush(out_);
}

void Progress::announce(int64_t step, const std::string& text) {
  fmt::print(out_, "{}step {}/{}  {}\n", is_line_open_ ? "\r\x1b[K" : "", step, work_.steps, text);
  std::fflush(out_);
  is_line_open_ = false;
}

std::string Progress::describe(const StepReport& report, double seconds_per_step) const {
  const double rate = static_cast<double>(work_.items_per_step) / seconds_per_step;
  const double flops = work_.flops_per_step / seconds_per_step;
  // A peak that training beats was measured on a busy machine, and says nothing.
  const std::string utilisation =
      flops < work_.peak_flops ? fmt::format("  MFU {:.0f}%", 100 * flops / work_.peak_flops) : "";
  return fmt::format("step {}/{}  loss {:.4f}{}  {:.{}f} {}/s  {} left{}  {}", report.step, work_.steps,
                     report.result.loss, report.result.is_applied ? "" : " (skipped)", rate,
                     rate < 100 ? 1 : 0, work_.item,
                     as_clock(seconds_per_step * static_cast<double>(work_.steps - report.step)), utilisation,
                     describe_bytes(report.peak_bytes));
}

void Progress::draw_bar(double done, const std::string& text) {
  const int columns = columns_of(out_), width = std::clamp(columns - 74, 0, 20);
  const std::string filled(static_cast<size_t>(done * width), '=');
  const std::string bar = width > 0 ? fmt::format("[{:{}}] ", filled, width) : "";
  // Cut to the terminal, since a line that wraps cannot be drawn over.
  fmt::print(out_, "\r{:.{}}\x1b[K", bar + text, columns - 1);
  is_line_open_ = true;
}

}  // namespace sherd
