#include "tests/tools/jobs.h"

namespace sherd::test {
namespace {

constexpr std::string_view kLlama3With70B =
    R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": 8192,
  "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
  "max_position_embeddings": 8192})";

/// For the same job as a command line of `sherd train`.
Json plan_of(Words train) {
  train.front() = "plan";
  return Json::parse(succeed(train + Words{"--json"}).out);
}

void check_plan(const Jobs& jobs, const Words& job, int ranks) {
  INFO(fmt::format("{} on {} ranks", Json(job).dump(), ranks));
  fs::remove_all(jobs / "run");
  const Json plan = plan_of(job + Words{"--ranks", std::to_string(ranks)});
  succeed(job + words(fmt::format("--steps 3 --no-save --simulate-ranks {}", ranks)));
  for (const char* field : {"peak_bytes", "all_gathers", "reduce_scatters"})
    CHECK(plan[field].get<double>() == metric(jobs / "run", field).back());
  int64_t parts = 0;
  for (const int64_t bytes : plan["peak_by_use"]) parts += bytes;
  CHECK(plan["peak_bytes"] == parts);
}

TEST_CASE("a plan has the very memory and collectives of the run, for each family") {
  const Jobs jobs;
  const Words llama = Words{"train", "--out", jobs / "run"} + words("--seq-len 16 --threads 1");
  check_plan(jobs, llama, 1);
  check_plan(jobs, llama + words("--recompute --batch-size 26 --micro-batch-size 2 --precision bf16"), 3);
  check_plan(jobs, llama + words("--sharding hybrid --shard-group 2 --micro-batch-size 1 --precision fp16"),
             4);
  check_plan(jobs, jobs.language("run", "--sharding grad-op --optimizer sgd --freeze *.wte *.h.0"), 2);
  check_plan(jobs, jobs.language("run", "--sharding none --batch-size 12 --micro-batch-size 1"), 2);
  check_plan(jobs, jobs.images("run", "--recompute"), 2);
  check_plan(jobs, jobs.images("run", "--objective contrastive --crops 2x16,2x8"), 3);
  const Path records = jobs.write("records.jsonl", R"({"prompt": "Left?", "completion": " Right."})");
  check_plan(jobs, llama + words("--seq-len 128") + Words{"--data", records}, 2);
}

TEST_CASE("a plan for 70 billion parameters on 1,024 GPUs needs neither") {
  const Jobs jobs;
  const Words job =
      Words{"train", "--model", jobs.write("70b.json", kLlama3With70B)} +
      words("--ranks 1024 --device cuda --seq-len 8192 --recompute --compute-rate 500 --link-speed 1");
  const Json plan = plan_of(job);
  const double parameters = 70'553'706'496;
  CHECK(plan["parameters"] == parameters);
  const auto is_near = [](const Json& value, double expected) {
    return std::abs(value.get<double>() / expected - 1) < 0.02;
  };
  CHECK(is_near(plan["peak_by_use"]["shards"], 4 * parameters / 1024));
  CHECK(is_near(plan["peak_by_use"]["optimizer"], 8 * parameters / 1024));
  // The blocks, both tables and the root. Weights travel twice in bf16, and gradients once in fp32.
  CHECK(plan["reduce_scatters"] == 83);
  CHECK(is_near(plan["received_bytes"], 8 * parameters));
  CHECK(is_near(plan["step_seconds"], 8 * parameters / 1e9));
  const double attention = 80.0 * 8192 * 8192, embedding = 128256.0 * 8192;
  CHECK(is_near(plan["compute_seconds"], 8 * (parameters - embedding + attention) * 8192 / 500e12));
}

TEST_CASE("the manual's example of a plan shows what the command prints") {
  const Jobs jobs;
  const std::string plan =
      succeed(Words{"plan", "--model", jobs.write("70b.json", kLlama3With70B)} +
              words("--ranks 1024 --device cuda --seq-len 8192 --batch-size 2048 --recompute --memory 80GiB"))
          .out;
  check_contains(read_file("docs/clusters.md"), {plan.substr(plan.find("\nstep "))});
}

constexpr std::string_view kGpt2With124M =
    R"({"model_type": "gpt2", "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})";
constexpr std::string_view kQwen2With500M =
    R"({"model_type": "qwen2", "vocab_size": 151936, "hidden_size": 896, "intermediate_size": 4864,
  "num_hidden_layers": 24, "num_attention_heads": 14, "num_key_value_heads": 2, "tie_word_embeddings": true})";

TEST_CASE("a step on a GPU stays within its budgets of launches and bytes") {
  const Jobs jobs;
  for (const auto& [config, batch_size, max_launches, max_bytes] :
       {std::tuple{kGpt2With124M, 32, 350, 28e9}, {kQwen2With500M, 16, 650, 65e9}}) {
    const Json plan = plan_of(Words{"train", "--model", jobs.write("config.json", config)} +
                              words(fmt::format("--device cuda --seq-len 1024 --batch-size {}", batch_size)));
    CHECK(plan["micro_batch_size"] == batch_size);
    CHECK(plan["kernel_launches"] <= max_launches);
    double bytes = 0;
    for (const auto& [name, count] : plan["kernel_bytes"].items())
      bytes += name == "Matmul" || name.starts_with("Attention") ? 0 : count.get<double>();
    CHECK(bytes <= max_bytes);
    // It reads a gradient, and writes three fp32 tensors and the bf16 weights.
    CHECK(std::abs(plan["kernel_bytes"]["AdamWUpdate"].get<double>() / plan["parameters"].get<double>() -
                   18) < 0.01);
  }
}

TEST_CASE("a plan for a GPU takes the largest micro-batch that fits, unless one is given") {
  const Jobs jobs;
  const Words job = Words{"train", "--model", jobs.write("config.json", kGpt2With124M)} +
                    words("--device cuda --batch-size 60 --memory 12GiB");
  const Json plan = plan_of(job);
  CHECK(plan["micro_batch_size"] == 20);
  CHECK(plan["fits"] == true);
  const Json larger = plan_of(job + words("--micro-batch-size 30"));
  CHECK(larger["fits"] == false);
  CHECK(larger["kernel_bytes"]["UnaryBackward"].get<int64_t>() / 100'000'000 ==
        int64_t{12} * 3 * 60 * 1024 * 3072 * 2 / 100'000'000);
}

TEST_CASE("a plan counts what is offloaded to the host") {
  const Jobs jobs;
  const Words job = Words{"train", "--model", jobs.write("70b.json", kLlama3With70B)} +
                    words("--ranks 8 --device cuda --seq-len 16");
  const Json plain = plan_of(job), offloaded = plan_of(job + words("--offload"));
  CHECK(plain["host_bytes"] == 0);
  const double state = 12 * plain["parameters"].get<double>() / 8;
  CHECK(std::abs(offloaded["host_bytes"].get<double>() / state - 1) < 0.01);
}

TEST_CASE("a job that cannot fit is refused with what would, and that fits") {
  const Jobs jobs;
  const Words job = jobs.language("run", "--steps 2 --batch-size 64 --simulate-ranks 2");
  const int64_t memory = plan_of(job)["peak_bytes"].get<int64_t>() / 2;
  const Words limited = job + Words{"--memory", std::to_string(memory)};
  const Json plan = plan_of(limited);
  CHECK(plan["fits"] == false);
  const std::string flags = plan["proposal"]["flags"];
  check_refused(sherd_cli(limited), {"this job needs", "--memory is", flags});
  CHECK_FALSE(fs::exists(jobs / "run"));
  succeed(limited + words(flags));
  CHECK(metric(jobs / "run", "peak_bytes").back() <= memory);

  // With room to spare, nothing is done twice. Over a slow link, recomputing beats accumulating.
  const Json roomy = plan_of(job + words("--memory 1GiB"))["proposal"];
  CHECK(roomy["micro_batch_size"] == 32);
  CHECK(roomy["recompute"] == false);
  const int64_t recomputed = plan_of(job + words("--recompute"))["peak_bytes"];
  const Words tight = job + Words{"--memory", std::to_string(recomputed)};
  CHECK(plan_of(tight + words("--link-speed 0.0001"))["proposal"]["recompute"] == true);
  CHECK(plan_of(tight + words("--link-speed 10000"))["proposal"]["recompute"] == false);
}

TEST_CASE("a model that is too large for the machine is refused before it is made") {
  const Jobs jobs;
  const Words job = Words{"train", "--model", jobs.write("70b.json", kLlama3With70B), "--out", jobs / "run"};
  check_refused(sherd_cli(job + words("--memory 80GiB")), {"It takes more ranks", "16 would need"});
  const Path vast =
      jobs.write("vast.json", R"({"model_type": "gpt2", "n_embd": 131072, "n_head": 64, "n_layer": 40})");
  check_refused(sherd_cli(job + Words{"--model", vast}), {"TiB of memory on each rank, and a rank has"});
  check_refused(sherd_cli(job + words("--memory 1MiB")), {"even on 4096 ranks"});
  for (const char* wrong : {"80 gigs", "-1G", "nan", "GiB"})
    check_refused(sherd_cli({"plan", fmt::format("--memory={}", wrong)}), {"--memory", "80GiB"});
}

}  // namespace
}  // namespace sherd::test
