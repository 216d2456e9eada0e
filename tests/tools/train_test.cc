#include <algorithm>

#include "tests/tools/cli.h"

namespace sherd::test {
namespace {

constexpr std::string_view kTinyGpt2 =
    R"({"model_type": "gpt2", "vocab_size": 300, "n_positions": 32, "n_embd": 32,
  "n_layer": 2, "n_head": 2, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0})";

/// Short runs of a tiny model, each in a new folder.
class Runs : public TempFolder {
 public:
  Words tiny() const {
    return Words{"train", "--model", write("config.json", kTinyGpt2)} +
           words("--data synthetic --steps 4 --batch-size 5 --precision fp32 --threads 1");
  }

  Path train(const Words& flags, int mpi_ranks = 0) {
    Path out = *this / fmt::format("run {}", ++count_);
    const Finished run = sherd_cli(tiny() + flags + Words{"--out", out}, mpi_ranks);
    INFO(run.err);
    REQUIRE(run.status == 0);
    CHECK(run.err.empty());
    CHECK(run.out.find('\r') == std::string::npos);
    return out;
  }

 private:
  int count_ = 0;
};

TEST_CASE("the default job learns, and shows a sample") {
  const TempFolder folder;
  const Finished run = sherd_cli({"train", "--steps", "60", "--out", folder / "run"});
  REQUIRE(run.status == 0);
  check_contains(run.out, {"built-in Llama", "step 60/60", "tokens/s", "left", "Sample:\nThe potter"});
  CHECK(run.out.find('\r') == std::string::npos);
  const std::vector<double> losses = metric(folder / "run", "loss");
  REQUIRE(losses.size() == 60);
  CHECK(losses.back() < 0.6 * losses.front());
  CHECK(std::ranges::is_sorted(metric(folder / "run", "time")));
  CHECK(metric(folder / "run", "step").back() == 60);
}

TEST_CASE("a trace shows every rank's kernels, collectives and waits, and replaces no file") {
  Runs runs;
  const Words flags{"--simulate-ranks", "2", "--no-save", "--trace", runs / "trace.json"};
  const Finished run = sherd_cli(runs.tiny() + flags + Words{"--out", runs / "first"});
  check_contains(run.out, {"in a step", "Matmul", "all-gather", "waiting for other ranks"});
  const std::string text = read_file(runs / "trace.json");
  std::map<std::pair<int, std::string>, int> counts;
  for (const Json& event : Json::parse(text)) ++counts[{event.value("tid", -1), event["name"]}];
  for (const int rank : {0, 1}) {
    CHECK(counts[{rank, "step"}] == 4);
    CHECK(counts[{rank, "reduce-scatter"}] == 4 * metric(runs / "first", "reduce_scatters")[0]);
  }
  CHECK(sherd_cli(runs.tiny() + flags + Words{"--out", runs / "second"}).status == 2);
  CHECK(sherd_cli(runs.tiny() + flags + Words{"--out", runs / "third", "--resume"}).status == 0);
  check_contains(read_file(runs / "trace.2.json"), {"reduce-scatter"});
  CHECK(read_file(runs / "trace.json") == text);
}

TEST_CASE("check passes on this machine") {
  const Finished run = sherd_cli(words("check --json"));
  INFO(run.out << run.err);
  REQUIRE(run.status == 0);
  const Json result = Json::parse(run.out);
  CHECK(result["passed"] == true);
  check_contains(result["checks"].dump(), {"attention, bf16", "all-gather", "training Llama", "GFLOP/s"});
}

TEST_CASE("how a job is split does not change it") {
  Runs runs;
  const Path alone = runs.train({});
  for (const std::string flags :
       {"--simulate-ranks 3 --recompute", "--simulate-ranks 8",
        "--simulate-ranks 4 --sharding hybrid --shard-group 2", "--micro-batch-size 2 --threads 2",
        "--simulate-ranks 2 --micro-batch-size 1 --sharding grad-op"}) {
    INFO(flags);
    const Path split = runs.train(words(flags));
    CHECK(difference(metric(split, "loss"), metric(alone, "loss")) < tolerance_of(fp32));
    CHECK(difference(metric(split, "grad_norm"), metric(alone, "grad_norm")) < tolerance_of(fp32));
  }
  for (const DType dtype : {bf16, fp16}) {
    const Path narrow = runs.train(words(fmt::format("--simulate-ranks 2 --precision {}", dtype)));
    CHECK(difference(metric(narrow, "grad_norm"), metric(alone, "grad_norm")) < tolerance_of(dtype));
  }
  CHECK(metric(runs.train(words("--seed 1")), "loss") != metric(alone, "loss"));
}

TEST_CASE("mpirun, simulated ranks and replication give the same bits") {
  Runs runs;
  const auto weights = [](const Path& run) { return read_file(run / "model/model.safetensors"); };
  const Path simulated = runs.train(words("--simulate-ranks 3"));
  for (const Path& run : {runs.train({}, 3), runs.train(words("--no-shared-window --sharding none"), 3)}) {
    CHECK(metric(run, "loss") == metric(simulated, "loss"));
    CHECK((weights(run) == weights(simulated)));
  }
  // The root, the positions and two blocks. Backward finds all but the positions still gathered.
  CHECK(metric(simulated, "all_gathers").back() == 5);
  CHECK(metric(simulated, "reduce_scatters").back() == 4);
}

TEST_CASE("a saved model trains on, by default for one epoch, and frozen weights stay") {
  Runs runs;
  const Path first = runs.train({});
  const Path data = runs.write("tokens.bin", bytes_of(std::vector<uint16_t>(32 * 20 + 1, 7)));
  const Words again{"train", "--model", first / "model", "--data", data};
  REQUIRE(sherd_cli(again + Words{"--out", runs / "epoch", "--no-save"}).status == 0);
  CHECK(metric(runs / "epoch", "lr").size() == 3);
  CHECK(metric(runs / "epoch", "lr").front() == 2e-5);
  CHECK_FALSE(std::filesystem::exists(runs / "epoch/model"));

  REQUIRE(sherd_cli(again + Words{"--out", runs / "frozen"} +
                    words("--optimizer sgd --freeze *.wte *.wpe transformer.h.0"))
              .status == 0);
  const std::string before = read_file(first / "model/model.safetensors"),
                    after = read_file(runs / "frozen/model/model.safetensors");
  CHECK((before.substr(0, 40'000) ==
         after.substr(0, 40'000)));  // the header, and the embeddings, which come first
  CHECK((before != after));
}

TEST_CASE("evaluation counts each target once, however it is split") {
  Runs runs;
  std::vector<uint16_t> tokens(32 * 5 + 8);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = i * i % 300;
  const Path held_out = runs.write("held out.bin", bytes_of(tokens));
  const Path run = runs.train({"--eval-data", held_out, "--eval-every", "3"});
  CHECK(metric(run, "eval_tokens") == std::vector<double>{167, 167});
  const Finished eval = sherd_cli(Words{"eval", "--model", run / "model", "--data", held_out} +
                                  words("--json --precision fp32 --simulate-ranks 4 --micro-batch-size 1"));
  const Json scores = Json::parse(eval.out);
  CHECK(scores["tokens"] == 167);
  CHECK(difference({scores["loss"].get<double>()}, {metric(run, "eval_loss").back()}) < tolerance_of(fp32));
  check_refused(sherd_cli(words("train --freeze *.v_proj") + Words{"--out", runs / "part"}),
                {"k_proj", "v_proj", "one matrix"});
}

TEST_CASE("bad input gives one error and status 2, and writes nothing") {
  const Runs runs;
  const Path outside =
      runs.write("outside.bin", bytes_of(std::vector<uint16_t>(200, 1)) + bytes_of<uint16_t>({300}));
  for (const auto& [flags, cause] : std::vector<std::pair<Words, std::string>>{
           {words("--stepz 3"), "--stepz"},
           {words("--steps 0"), "--steps"},
           {words("--steps 1.5"), "--steps"},
           {words("--lr nan"), "--lr"},
           {{"--lr", ""}, "--lr"},
           {words("--seed -1"), "--seed"},
           {words("--epochs 1"), "--epochs"},
           {words("--precision int32"), "--precision"},
           {words("--device cuda"), "--device cuda"},
           {words("--seq-len 33"), "32 positions"},
           {words("--views 2"), "needs a ResNet"},
           {words("--objective classify"), "needs a ResNet"},
           {words("--shard-group 2"), "groups of 2"},
           {words("--freeze nothing"), "matches no parameter"},
           {words("--freeze *"), "no parameter to train"},
           {words("--model missing.json"), "missing.json"},
           {{"--model", runs.write("broken.json", "{\n\"a\": }")}, "line 2"},
           {{"--model", runs.path()}, "model.safetensors"},
       }) {
    INFO(flags.front());
    check_refused(sherd_cli(runs.tiny() + flags + Words{"--out", runs / "out"}), {cause});
  }
  const Words on_data{"train", "--model", runs / "config.json", "--out", runs / "out", "--data"};
  check_refused(sherd_cli(on_data + Words{runs / "missing\x1b.txt"}), {"missing?.txt", "No such file"});
  check_refused(sherd_cli(on_data + Words{runs.write("empty.txt", "")}), {"empty.txt", "0 tokens"});
  check_refused(sherd_cli(on_data + Words{outside}), {"outside.bin", "token 300 at position 200"});
  check_refused(sherd_cli(on_data + Words{outside}, 2), {"outside.bin", "token 300 at position 200"});
  check_refused(sherd_cli(words("train --wrong"), 2), {"--wrong"});
  check_refused(sherd_cli({}), {"sherd train"});
  CHECK_FALSE(std::filesystem::exists(runs / "out"));
}

TEST_CASE("control characters in users' text do not reach the terminal") {
  Runs runs;
  // Escape, bell, carriage return, delete, and the one-character start of an escape sequence.
  const std::string typed = "a\x1b[2J\a\r\x7f\u009bz", quoted = Json(typed).dump();
  const auto check_plain = [](const Finished& run, int status, std::string_view part) {
    const std::string shown = run.out + run.err;
    INFO(Json(shown).dump());
    CHECK(run.status == status);
    CHECK(shown.find(part) != std::string::npos);
    CHECK(shown.find_first_of("\x1b\a\r\x7f") == std::string::npos);
    CHECK(shown.find("\u009b") == std::string::npos);
  };
  const Path model = runs / typed / "model";
  check_plain(sherd_cli(runs.tiny() + Words{"--out", model.parent_path()}), 0, "a?[2J????z/model");
  check_plain(sherd_cli({"export", "--checkpoint", model.parent_path(), "--out", model.parent_path() / "x"}),
              0, "a?[2J????z/x");

  const std::string header = "{" + quoted + R"(: {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}})";
  runs.write(model / "model.safetensors", bytes_of<uint64_t>({header.size()}) + header + "1234");
  std::filesystem::rename(model, runs / "odd tensor");
  for (const Words& flags : std::vector<Words>{
           {"--" + typed},
           {"--precision", typed},
           {"--model", runs / (typed + ".json")},
           {"--model", runs.write("type.json", "{\"model_type\": " + quoted + "}")},
           {"--model", runs / "odd tensor"},
           {"--config", runs.write("key.toml", R"("a\u001b[2J\u009b" = 1)")},
           {"--data", runs.write("key.jsonl", "{" + quoted + ": 1}")},
           {"--tokenizer", runs.write("kind.json", R"({"model": {"type": )" + quoted + "}}")},
       }) {
    check_plain(sherd_cli(Words{"train", "--out", runs / "out"} + flags), 2, "[2J");
  }
}

TEST_CASE("a folder that holds a run is left as it is") {
  Runs runs;
  const Path out = runs.train({});
  const std::string before = read_file(out / "metrics.jsonl");
  check_refused(sherd_cli(runs.tiny() + Words{"--out", out}), {"already holds a run"});
  check_refused(sherd_cli(runs.tiny() + Words{"--out", out / "metrics.jsonl"}), {"not a folder"});
  CHECK(read_file(out / "metrics.jsonl") == before);
}

TEST_CASE("help has examples, the version names the libraries, and a mistyped word gets a suggestion") {
  for (const std::string command : {"train", "eval", "export", "generate", "tokenize", "plan", "check"})
    check_contains(sherd_cli({command, "--help"}).out, {"Examples:\n  sherd " + command});
  check_contains(sherd_cli({"--version"}).out, {"sherd 0.", "oneDNN 3.", "cuda  ", "MPI"});
  const auto error = [](const std::string& text) { return sherd_cli(words(text)).err; };
  check_contains(error("trian"), {"Did you mean train?"});
  check_contains(error("train --batch_size=4"), {"Did you mean --batch-size?"});
  check_contains(error("train --warmup 4"), {"Did you mean --warmup-steps?"});
  CHECK(error("train --zebra").find("Did you mean") == std::string::npos);
}

}  // namespace
}  // namespace sherd::test
