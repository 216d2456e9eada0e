#include "tests/tools/jobs.h"

namespace sherd::test {
namespace {

/// Without dropout, whose masks depend on the ranks.
Words plain(const Jobs& jobs, const std::string& out, const std::string& flags) {
  Json config = Json::parse(kGpt2WithDropout);
  for (const char* rate : {"resid_pdrop", "embd_pdrop", "attn_pdrop"}) config[rate] = 0;
  return jobs.language(out, "--steps 4 --precision fp32 " + flags) +
         Words{"--model", jobs.write("plain.json", config.dump())};
}

TEST_CASE("64 ranks train and save as one does") {
  const Jobs jobs;
  succeed(plain(jobs, "one", "--batch-size 70"));
  succeed(plain(jobs, "many", "--batch-size 70 --simulate-ranks 64 --recompute"));
  for (const char* run : {"one", "many"}) succeed(jobs.resume(run, "--steps 6"));
  for (const char* field : {"loss", "grad_norm"})
    CHECK(difference(metric(jobs / "many", field), metric(jobs / "one", field)) < tolerance_of(fp32));
}

TEST_CASE("two hosts that are joined by TCP give the bits of one") {
  const Jobs jobs;
  // Hybrid sharding goes by the hosts that it finds, and sums in another order than full sharding does.
  for (const auto& [sharding, group] : {std::pair("full", 4), {"hybrid", 2}}) {
    const Finished run =
        run_process(Words{"tests/tools/two_hosts.sh", fs::absolute("tools/sherd")} +
                    jobs.language(sharding, fmt::format("--steps 4 --timeout 60 --sharding {}", sharding)));
    if (run.status == 77) SKIP("this machine allows no network namespaces");
    INFO(run.out << run.err);
    REQUIRE(run.status == 0);
    const std::string alone = fmt::format("groups of {}", group);
    succeed(jobs.language(alone, fmt::format("--steps 4 --simulate-ranks 4 --shard-group {}", group)));
    for (const char* field : {"loss", "grad_norm", "all_gathers", "reduce_scatters"})
      CHECK(metric(jobs / sharding, field) == metric(jobs / alone, field));
    const std::string weights = read_file(jobs / alone / "model/model.safetensors");
    CHECK((read_file(jobs / sharding / "model/model.safetensors") == weights));
    CHECK(std::stoul(run.out.substr(run.out.rfind("crossed ") + 8)) > 4 * weights.size());
  }
}

TEST_CASE("memory is flat over 5,000 steps") {
  if (kWatchesAddresses) SKIP();
  const Jobs jobs;
  Running running(
      jobs.language("run", endless("--batch-size 2 --simulate-ranks 2 --recompute --save-every 250")),
      jobs / "run");
  const auto kibibytes_after = [&](int64_t step) {
    running.await_step(step, 50ms);
    std::ifstream status(fmt::format("/proc/{}/status", running.process_of(0)));
    for (std::string word; status >> word && word != "RssAnon:";) continue;
    int64_t resident = 0;
    status >> resident;
    return resident;
  };
  const int64_t early = kibibytes_after(1100), late = kibibytes_after(5100);
  running.signal_rank(0, SIGTERM);
  CHECK(running.finish().status == 75);
  CHECK(early > 0);
  CHECK(late - early < 512);
  const std::vector<double> peaks = metric(jobs / "run", "peak_bytes");
  CHECK(peaks.back() == peaks[2]);
}

}  // namespace
}  // namespace sherd::test
