#include <map>

#include "testing/op_families.h"
#include "tools/check/finding.h"

namespace sherd {
namespace {

constexpr std::array kFloats{fp32, bf16, fp16};

/// The worst case of a family in one dtype.
struct FamilyResult {
  double error = 0;
  /// Of the first case that threw.
  std::string message;
};

void check_family(Rank& rank, const Report& report, const test::OpFamily& family) {
  std::array<FamilyResult, kFloats.size()> results;
  family.check([&](const std::string& name, const std::vector<Shape>& inputs, const test::Op& op,
                   const test::Reference& reference) {
    const test::OpCheck check(inputs, op, reference);
    for (size_t i = 0; i < kFloats.size(); ++i) {
      try {
        results[i].error = std::max(results[i].error, std::ranges::max(check.errors(kFloats[i])));
      } catch (const std::exception& exception) {
        if (results[i].message.empty())
          results[i].message = fmt::format("{} of {}: {}", name, inputs.front(), exception.what());
      }
    }
  });
  for (size_t i = 0; i < kFloats.size(); ++i) {
    report_error(rank, report, fmt::format("{}, {}", family.name, kFloats[i]), test::tolerance_of(kFloats[i]),
                 [&] {
                   require(results[i].message.empty(), "{}", results[i].message);
                   return results[i].error;
                 });
  }
}

void report_paths(const std::vector<Trace::Entry>& entries, const Report& report) {
  std::map<std::string, std::map<std::string, int64_t>> launch_counts;
  for (const Trace::Entry& entry : entries) {
    if (!entry.path.empty()) ++launch_counts[entry.name][entry.path];
  }
  for (const auto& [kernel, counts] : launch_counts) {
    Finding finding{.name = "paths of " + kernel};
    for (const auto& [path, count] : counts)
      finding.detail += fmt::format("{}{} ({})", finding.detail.empty() ? "" : ", ", path, count);
    report(finding);
  }
}

}  // namespace

void check_ops(Rank& rank, const Report& report) {
  if (rank.gpu() != nullptr) rank.trace().start(nullptr);
  for (const test::OpFamily& family : test::all_ops()) check_family(rank, report, family);
  for (const double rate : {0.25, 0.1}) {
    report_error(rank, report, fmt::format("attention's dropout of {}, fp16", rate), test::tolerance_of(fp16),
                 [&] { return test::attention_dropout_error({2, 64, 4}, rate); });
  }
  report_error(rank, report, "attention with very low scores, bf16", test::tolerance_of(bf16),
               test::measure_low_score_attention_error);
  report_paths(rank.trace().take(), report);
  rank.trace().stop();
}

}  // namespace sherd
