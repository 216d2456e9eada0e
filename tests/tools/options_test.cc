#include "tests/tools/cli.h"

namespace sherd::test {
namespace {

class Options : public TempFolder {
 public:
  Finished train(std::string_view toml, const Words& flags = {}) {
    return sherd_cli(
        Words{"train", "--config", write("options.toml", toml), "--out", *this / std::to_string(++count_)} +
        flags);
  }
  Path last_run() const { return *this / std::to_string(count_); }

 private:
  int count_ = 0;
};

TEST_CASE("options come from a TOML file, flags override them, and the resolved ones repeat the run") {
  Options options;
  const Path data = options.write("a \"b\" \\ é\n#.txt", std::string(50, 'a') + std::string(50, 'b'));
  const Finished run = options.train(
      "\xEF\xBB\xBF# tiny\r\nepochs = 9\r\nlr = 1e-2\r\nbatch_size = 2\r\nseq-len = 8\r\nno-shuffle = "
      "true\r\n"
      "seed = '18446744073709551615'\r\nfreeze = ['*.norm', 'lm_head']\r\nthreads = 1\r\nschedule = 'linear'",
      Words{"--data", data} + words("--steps 3 --schedule constant"));
  INFO(run.err);
  REQUIRE(run.status == 0);
  check_contains(run.out, {"3, batch size 2", "sequences of 8", "in order", "seed 18446744073709551615",
                           "frozen", "MFU ", " MiB"});
  const Path first = options.last_run();
  CHECK(metric(first, "lr") == std::vector{0.01, 0.01, 0.01});

  const std::string resolved = read_file(first / "resolved-options.toml");
  check_contains(resolved, {"\nsteps = 3\n", "\nwarmup-steps = 0\n", "\nprecision = \""});
  REQUIRE(options.train(resolved).status == 0);
  CHECK(metric(options.last_run(), "loss") == metric(first, "loss"));
  CHECK(read_file(options.last_run() / "resolved-options.toml") == resolved);

  REQUIRE(options.train(resolved, words("--no-shuffle=false --epochs 0.1")).status == 0);
  check_contains(read_file(options.last_run() / "resolved-options.toml"),
                 {"\nno-shuffle = false\n", "\nsteps = 1\n"});
}

TEST_CASE("a wrong option is named by file and line") {
  Options options;
  for (const auto& [toml, cause] : std::vector<std::pair<std::string, std::string>>{
           {"stepz = 3", "stepz is not an option"},
           {"steps = 0", "whole number from 1"},
           {"steps = 1.5", "whole number"},
           {"lr = nan", "not a number"},
           {"lr = [1, 2]", "not a list"},
           {"recompute = 1", "true or false"},
           {"precision = bf16", "not valid TOML"},
           {"[train]\nsteps = 1", "no [table]"},
           {"epochs = 1", "excludes steps"},
           {"seq_len = 8", "twice"},
           {R"(data = "a\u0000b")", "zero byte"},
           {"config = 'options.toml'", "not an option"},
       }) {
    INFO(toml);
    const std::string first_line = toml.starts_with("epochs") ? "steps = 1\n" : "seq-len = 8\n";
    check_refused(options.train(first_line + toml), {"options.toml, line 2", cause});
    CHECK_FALSE(std::filesystem::exists(options.last_run()));
  }
  check_refused(sherd_cli(words("train --config missing.toml")), {"missing.toml"});

  std::string dotted = "a";
  for (int depth = 0; depth < 200'000; ++depth) dotted += ".a";
  check_refused(options.train(dotted + " = 1"), {"options.toml", "more than 1000 dots"});
  check_refused(options.train(fmt::format("# {0}\nx = ['{0}', \"\\\"{0}\"]", dotted)),
                {"x is not an option"});
}

TEST_CASE("a value is taken as it is typed, with its brackets, or empty") {
  check_refused(sherd_cli(words("eval --data [a,b]")), {"cannot read [a,b]"});
  check_refused(sherd_cli(words("eval --data=[[aabb]]")), {"cannot read [[aabb]]"});
  check_refused(sherd_cli(words("train --out= --resume")), {"--out: the value is empty"});
  check_refused(sherd_cli(words("train [a]")), {"not expected: [a]"});
  Options options;
  check_contains(options.train("steps = 1\nseq-len = 4\nthreads = 1", words("--freeze [m]*.layers.[01]")).out,
                 {"frozen"});
}

}  // namespace
}  // namespace sherd::test
