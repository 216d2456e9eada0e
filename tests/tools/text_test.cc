#include "tests/tokenizer/samples.h"
#include "tests/tools/cli.h"

namespace sherd::test {
namespace {

/// A tokenizer, and the config of a model that fits it.
class Setup : public TempFolder {
 public:
  Path tokenizer = write("my tokenizer/tokenizer.json", tokenizer_json(Style::llama3).dump());
  Path config = write("config.json", R"({"model_type": "llama", "vocab_size": 288, "hidden_size": 32,
    "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 32})");

  Finished train(const Path& data, const std::string& out, const std::string& flags,
                 int mpi_ranks = 0) const {
    return sherd_cli(
        Words{"train", "--model", config, "--tokenizer", tokenizer, "--data", data, "--out", *this / out} +
            words("--precision fp32 --threads 1 " + flags),
        mpi_ranks);
  }
};

Json json_of(const Words& command) {
  const Finished run = sherd_cli(command + Words{"--json"});
  INFO(run.err);
  REQUIRE(run.status == 0);
  return Json::parse(run.out);
}

TEST_CASE("text trains as the file that sherd tokenize makes of it, on any ranks") {
  const Setup setup;
  std::mt19937 random = seeded(4);
  const std::string text = random_text(random, 500);
  const Words tokenize{"tokenize", "--tokenizer", setup.tokenizer.parent_path(), "--data"};
  const Path first = setup.write("my texts/1.txt", text);
  const TokenIds expected = read_tokenizer(setup.tokenizer)->encode(text);
  CHECK(json_of(tokenize + Words{first, "--out", setup / "one.bin"})["tokens"] == expected.size());
  CHECK((read_file(setup / "one.bin").substr(1024) ==
         bytes_of(std::vector<uint16_t>(expected.begin(), expected.end()))));

  setup.write("my texts/2.jsonl", Json{{"text", random_text(random, 300)}}.dump());
  json_of(tokenize + Words{setup / "my texts", "--out", setup / "new/both.bin"});
  const std::string flags = "--steps 3 --batch-size 5 --no-save";
  REQUIRE(setup.train(setup / "new", "tokens", flags).status == 0);
  REQUIRE(setup.train(setup / "my texts", "text", flags).status == 0);
  REQUIRE(setup.train(setup / "my texts", "mpi", flags, 3).status == 0);
  CHECK(metric(setup / "text", "loss") == metric(setup / "tokens", "loss"));
  CHECK(difference(metric(setup / "mpi", "loss"), metric(setup / "tokens", "loss")) < tolerance_of(fp32));

  const Path records = setup.write("records.jsonl", R"({"prompt": "a", "completion": "b"})");
  check_refused(sherd_cli(tokenize + Words{first, "--out", setup / "one.bin"}), {"one.bin exists"});
  check_refused(sherd_cli(tokenize + Words{first, "--out", setup / "one.txt"}), {"end in .bin"});
  check_refused(sherd_cli(tokenize + Words{records, "--out", setup / "two.bin"}),
                {"records.jsonl line 1", "sherd train"});
  CHECK_FALSE(std::filesystem::exists(setup / "two.bin"));
}

TEST_CASE("a model learns its completions, and where to stop") {
  const Setup setup;
  const Path data = setup.write("pairs.jsonl", R"({"prompt": "Up?", "completion": " Down."}
{"prompt": "Left?", "completion": " Right."}
{"prompt": "On?", "completion": " Off."})");
  const Finished run = setup.train(data, "run", "--steps 150 --lr 0.01 --batch-size 3");
  REQUIRE(run.status == 0);
  check_contains(run.out, {"3 records, 0 truncated"});
  CHECK(run.out.ends_with("Sample:\n<s>Up? Down.\n"));
  CHECK(json_of(Words{"generate", "--model", setup / "run/model"} +
                words("--prompt Left? --temperature 0"))["text"] == " Right.");
}

TEST_CASE("records do not see each other or their padding, and truncation is reported") {
  const Setup setup;
  std::string lines;
  for (const size_t size : {1, 40, 3, 20, 2}) {
    lines += Json{{"prompt", "Q"}, {"completion", std::string(size, 'x')}}.dump() + "\n";
  }
  const Path data =
      setup.write("pairs.jsonl", lines + Json{{"prompt", std::string(40, 'q')}, {"completion", "x"}}.dump());
  const Finished run = setup.train(data, "whole", "--steps 3 --batch-size 5");
  check_contains(run.out, {"6 records, 2 truncated at --seq-len 32 (1 left out"});
  REQUIRE(
      setup.train(data, "apart", "--steps 3 --batch-size 5 --micro-batch-size 1 --simulate-ranks 3").status ==
      0);
  CHECK(difference(metric(setup / "apart", "grad_norm"), metric(setup / "whole", "grad_norm")) <
        tolerance_of(fp32));

  const Words eval =
      Words{"eval", "--model", setup / "whole/model", "--data", data} + words("--precision fp32");
  const Json together = json_of(eval),
             apart = json_of(eval + words("--simulate-ranks 4 --micro-batch-size 1"));
  CHECK(together["tokens"] == 2 + 31 + 4 + 21 + 3);
  CHECK(together["truncated"] == 2);
  CHECK(apart["tokens"] == together["tokens"]);
  CHECK(difference({apart["loss"].get<double>()}, {together["loss"].get<double>()}) < tolerance_of(fp32));
  check_refused(setup.train(data, "none", "--seq-len 1"), {"every prompt", "--seq-len 1"});
}

TEST_CASE("bad text is refused before the run begins, and token files need no tokenizer") {
  const Setup setup;
  std::string lines;
  for (int line = 1; line < 100; ++line) lines += "{\"text\": \"fine\"}\r\n";
  check_refused(setup.train(setup.write("my data.jsonl", lines + "{\"text\": "), "run", "", 2),
                {"my data.jsonl line 100 "});
  setup.write(setup.tokenizer, R"({"model": {"type": "Unigram"}})");
  check_refused(setup.train(setup.write("a.txt", lines), "run", ""), {"Unigram", ".bin"});
  CHECK_FALSE(std::filesystem::exists(setup / "run"));
  CHECK(setup.train(setup.write("a.bin", bytes_of<uint16_t>({1, 2, 3})), "run", "--steps 1").status == 0);
}

}  // namespace
}  // namespace sherd::test
