#include "tools/check/finding.h"

#include <cmath>

#include "runtime/gather_text.h"

namespace sherd {

void report_error(Rank& rank, const Report& report, const std::string& name, double limit,
                  const std::function<double()>& measure_error) {
  double error = INFINITY;
  std::string message;
  try {
    error = measure_error();
  } catch (const std::exception& exception) {
    message = exception.what();
    // The other ranks may be inside a collective, and then the one below ends the command with another error.
    if (rank.world_size() > 1) fmt::print(stderr, "rank {}: {}: {}\n", rank.index(), name, message);
  }
  const double worst_error = worst_of_ranks(rank, name, std::isnan(error) ? INFINITY : error);
  report({.name = name,
          .error = worst_error,
          .limit = limit,
          .detail = std::ranges::max(gather_text(rank.communicator(), name, message))});
}

}  // namespace sherd
