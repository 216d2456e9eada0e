#include <cmath>

#include "runtime/json.h"
#include "tools/check/finding.h"
#include "tools/cli/machine_flags.h"

namespace sherd {
namespace {

void print_row(std::string_view name, std::string_view error, std::string_view limit,
               std::string_view result) {
  fmt::print("{:<52}{:>9}{:>9}  {}\n", name, error, limit, result);
  std::fflush(stdout);
}

void check_on_rank(Rank& rank, bool json) {
  const bool prints_table = rank.index() == 0 && !json;
  if (prints_table) {
    fmt::print("{} rank{} on {}\n\n", rank.world_size(), rank.world_size() == 1 ? "" : "s",
               rank.device_name());
    print_row("check", "error", "limit", "result");
  }
  Json rows = Json::array();
  int failed = 0;
  const Report report = [&](const Finding& finding) {
    failed += finding.has_passed() ? 0 : 1;
    Json& row = rows.emplace_back(Json{{"name", finding.name}, {"passed", finding.has_passed()}});
    if (finding.error) row.update({{"error", *finding.error}, {"limit", finding.limit}});
    if (!finding.rate.empty()) row["rate"] = finding.rate;
    if (!finding.detail.empty()) row["detail"] = finding.detail;
    if (!prints_table) return;
    if (finding.error) {
      print_row(finding.name, fmt::format("{:.1e}", *finding.error), fmt::format("{:.1e}", finding.limit),
                finding.has_passed() ? "ok" : "FAILED " + finding.detail);
    } else {
      print_row(finding.name, "", "", finding.rate + finding.detail);
    }
  };
  check_ops(rank, report);
  check_and_measure_collectives(rank, report);
  check_training(rank, report);
  measure_kernels(rank, report);

  if (rank.index() == 0 && json) {
    fmt::print("{}\n", Json{{"passed", failed == 0},
                            {"device", rank.device_name()},
                            {"ranks", rank.world_size()},
                            {"checks", rows}}
                           .dump());
  }
  require(failed == 0, "{} checks failed", failed);
  if (prints_table) fmt::print("\nall passed\n");
}

void run_check(CommandLine& line) {
  MachineFlags flags;
  bool json = false;
  add_rank_flags(line, flags);
  line.group("Output").add("--json", json, "Print one JSON object");
  line.parse();
  run_on_ranks(flags, [&](Rank& rank) { check_on_rank(rank, json); });
}

const Subcommand command("check",
                         "Test this machine: every kernel and collective, a few steps, and their rates.",
                         "  sherd check\n"
                         "  mpirun -n 8 sherd check --device cuda\n",
                         run_check);

}  // namespace
}  // namespace sherd
