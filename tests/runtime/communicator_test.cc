#include <cmath>
#include <thread>

#include "runtime/deadline.h"
#include "runtime/gather_text.h"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

void on_each_transport(const std::string& action, const std::function<void(const Finished&)>& check) {
  for (const std::string transport : {"threads", "window", "messages"}) {
    const Finished job =
        run_process({"tests/runtime/collectives_program", transport, action}, transport == "threads" ? 0 : 4);
    INFO(transport << ": " << job.err);
    check(job);
  }
}

bool has_one_error(const Finished& job) {
  return job.err.find("error: ") != std::string::npos && job.err.find("error: ") == job.err.rfind("error: ");
}

TEST_CASE("collectives give the right values on threads and under mpirun") {
  on_each_transport("collectives", [](const Finished& job) { CHECK(job.status == 0); });
}

TEST_CASE("ranks that disagree are told what each was doing") {
  on_each_transport("disagree", [](const Finished& job) {
    CHECK(job.status == 1);
    CHECK(has_one_error(job));
    check_contains(job.err, {"rank 0 to 2: step 1, all-gather of \"third unit\"",
                             "rank 3: step 1, all-gather of \"second unit\""});
  });
}

TEST_CASE("one rank's error ends all, and is printed once") {
  on_each_transport("bad input", [](const Finished& job) {
    CHECK(job.status == 2);
    CHECK(has_one_error(job));
    check_contains(job.err, {"error: the last rank's file is wrong"});
  });
}

TEST_CASE("an error that one process throws after launch is printed") {
  on_each_transport("fail afterwards", [](const Finished& job) {
    CHECK(job.status == 1);
    CHECK(has_one_error(job));
    check_contains(job.err, {"error: the last process failed afterwards"});
  });
}

TEST_CASE("a wait for a stalled rank ends, and names it") {
  on_each_transport("stall", [](const Finished& job) {
    CHECK(job.status == 1);
    CHECK(has_one_error(job));
    check_contains(job.err, {"rank 3 stalled or died", "a meeting"});
  });
}

TEST_CASE("launch rethrows a simulated rank's own exception") {
  struct Custom {};
  const auto body = [](Rank& rank) {
    if (rank.index() == 2) throw Custom();
    rank.communicator().barrier("never passed");
  };
  CHECK_THROWS_AS(launch({.simulated_ranks = 4}, body), Custom);
}

TEST_CASE("a rank that ends early is a disagreement, not a hang") {
  const auto body = [](Rank& rank) {
    if (rank.index() == 0) rank.communicator().barrier("saving");
  };
  check_contains(error_of([&] { launch({.simulated_ranks = 2}, body); }), {"saving", "the end of the job"});
}

TEST_CASE("an infinite time-out does not run out") {
  const Deadline deadline(INFINITY, "the deadline ran out");
  const auto body = [](Rank& rank) {
    if (rank.index() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    rank.communicator().barrier("late");
  };
  CHECK_NOTHROW(on_ranks(2, body, {.timeout_seconds = INFINITY}));
}

TEST_CASE("ranks gather lists of different lengths") {
  using Lists = std::vector<std::vector<int>>;
  for (const Lists& lists : {Lists{{1, 2}}, Lists{{1}, {}, {2, 3, 4}}, Lists(2)}) {
    const auto gather = [&](Rank& rank) {
      return gather_lists(rank.communicator(), "lists", lists[rank.index()]);
    };
    for (const Lists& gathered : on_ranks(static_cast<int>(lists.size()), gather)) CHECK(gathered == lists);
  }
}

}  // namespace
}  // namespace sherd::test
