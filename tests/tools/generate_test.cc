#include "tests/tools/cli.h"

namespace sherd::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTinyQwen =
    R"({"model_type": "qwen3", "vocab_size": 256, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "eos_token_id": 1,
        "use_sliding_window": true, "sliding_window": 32, "max_window_layers": 0})";

constexpr std::string_view kLetters =
    R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2}, "merges": []},
        "added_tokens": [{"id": 3, "content": "<|endoftext|>", "special": true}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}})";

/// Trains until the model knows the cycle of tokens by heart, and returns its folder.
Path learn(const TempFolder& folder, std::string_view cycle, const Words& flags) {
  std::vector<uint16_t> tokens(1000);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<uint8_t>(cycle[i % cycle.size()]);
  const Finished run = sherd_cli(
      Words{"train", "--data", folder.write("cycle.bin", bytes_of(tokens)), "--out", folder / "run"} +
      words("--seq-len 17 --steps 80 --lr 0.01 --threads 1") + flags);
  INFO(run.err);
  REQUIRE(run.status == 0);
  return folder / "run/model";
}

Finished generate(const Path& model, const std::string& flags, int mpi_ranks = 0) {
  return sherd_cli(Words{"generate", "--model", model, "--threads", "1"} + words(flags), mpi_ranks);
}

Json result_of(const Finished& run) {
  INFO(run.err);
  REQUIRE(run.status == 0);
  return Json::parse(run.out);
}

TEST_CASE("generate continues a text to its end") {
  const TempFolder folder;
  const Path model =
      learn(folder, std::string("Né\x1B 世界") + '\0', {"--model", folder.write("config.json", kTinyQwen)});

  const Json whole{{"text", "é\x1B 世界"}, {"tokens", 10}, {"stop", "end_of_text"}};
  CHECK(result_of(generate(model, "--prompt N --json")) == whole);
  CHECK(result_of(generate(model, "--prompt N --json", 2)) == whole);
  CHECK(result_of(generate(model, "--prompt N --json --temperature 100 --top-k 1")) == whole);
  CHECK(result_of(generate(model, "--prompt N --json --max-tokens 5")) ==
        Json{{"text", "é\x1B \uFFFD"}, {"tokens", 5}, {"stop", "max_tokens"}});
  CHECK(generate(model, "--prompt N").out == "Né? 世界\n");
  CHECK(generate(model, "").out == "Né? 世界\n");

  const auto sample = [&](const std::string& seed) {
    return result_of(generate(model, "--json --temperature 5 --top-p 0.9 --seed " + seed));
  };
  CHECK(sample("1") == sample("1"));
  CHECK(sample("1") != sample("2"));

  check_refused(generate(model, "--prompt abc --max-tokens 31"), {"--max-tokens 31", "30", "sliding_window"});
  check_refused(generate(model, "--prompt " + std::string(33, 'a')), {"prompt", "33", "sliding_window"});
  check_refused(generate(model, "--top-p 1.5"), {"--top-p"});
  check_refused(sherd_cli({"generate"}), {"--model"});
  check_refused(
      sherd_cli(Words{"eval", "--model", model, "--data", folder / "cycle.bin"} + words("--seq-len 33")),
      {"--seq-len 33", "sliding_window"});
}

TEST_CASE("an export carries the tokenizer that it was trained with, and stops at its end of text") {
  const TempFolder first, second;
  const Path base = learn(first, "xy", {"--model", first.write("config.json", kTinyQwen)});
  first.write(base / "generation_config.json", R"({"eos_token_id": [1, 2], "top_k": 7})");
  const Path letters = second.write("letters.json", kLetters);
  const Path model = learn(second, {"\0\1\2\3", 4}, {"--model", base, "--tokenizer", letters});

  CHECK(read_file(model / "tokenizer.json") == kLetters);
  CHECK(read_json_object(model / "generation_config.json") == Json{{"eos_token_id", 3}, {"top_k", 7}});
  CHECK(read_json_object(model / "config.json")["eos_token_id"] == 3);
  CHECK(generate(model, "--prompt a").out == "abc\n");
  second.write(model / "generation_config.json", R"({"eos_token_id": 2})");
  CHECK(generate(model, "--prompt a").out == "ab\n");
}

TEST_CASE("the built-in model takes a tokenizer's vocabulary") {
  const TempFolder folder;
  const Path model =
      learn(folder, "\1", {"--tokenizer", folder.write("letters.json", kLetters), "--steps", "1"});
  CHECK(read_json_object(model / "config.json")["vocab_size"] == 4);
}

TEST_CASE("a name is found in the Hugging Face cache, or its download is spelled out") {
  const TempFolder folder;
  const Path model = learn(folder, "xy", {"--model", folder.write("config.json", kTinyQwen)});
  const auto run = [&](const std::string& variable, const Path& value, const std::string& name) {
    return run_process(Words{"env", variable + "=" + value.string()} +
                       words("tools/sherd generate --threads 1 --prompt x --max-tokens 3 --model") +
                       Words{name});
  };
  const Path hub = folder / ".cache/huggingface/hub", snapshot = hub / "models--some--model/snapshots/0a1b";
  check_refused(run("HF_HUB_CACHE", hub, "some/model"), {hub.string(), "hf download some/model "});

  folder.write(hub / "models--some--model/refs/main", "0a1b");
  fs::create_directories(snapshot);
  fs::create_symlink(model / "config.json", snapshot / "config.json");
  check_refused(run("HF_HUB_CACHE", hub, "some/model"), {"no model.safetensors", "hf download some/model "});
  folder.write(snapshot / "model.safetensors.index.json", R"({"weight_map": {"a": "model-1.safetensors"}})");
  check_refused(run("HF_HUB_CACHE", hub, "some/model"),
                {"no model-1.safetensors", "hf download some/model "});

  fs::create_symlink(model / "model.safetensors", snapshot / "model-1.safetensors");
  CHECK(run("HF_HUB_CACHE", hub, "some/model").out == "xyxy\n");
  CHECK(run("HF_HOME", hub.parent_path(), "some/model").out == "xyxy\n");
  CHECK(run("XDG_CACHE_HOME", folder / ".cache", "some/model").out == "xyxy\n");
  CHECK(run("HOME", folder.path(), "some/model").out == "xyxy\n");

  const Finished odd = run("HF_HUB_CACHE", hub, "some/$(model)");
  check_refused(odd, {"cannot read"});
  CHECK(odd.err.find("hf download") == std::string::npos);
}

}  // namespace
}  // namespace sherd::test
