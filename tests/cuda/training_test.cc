#include "autograd/backward.h"
#include "autograd/ops.h"
#include "kernels/algebra.h"
#include "models/language_model.h"
#include "models/layers.h"
#include "runtime/json.h"
#include "tests/emulator/emulator.h"
#include "tests/support/testing.h"
#include "train/loop.h"

namespace sherd::test {
namespace {

constexpr const char* kConfig =
    R"({"model_type": "gpt2", "vocab_size": 256, "n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2)";

struct Run {
  std::vector<double> losses;
  std::vector<int64_t> gathers;
  BytesByUse peak_on_device;
  /// After each step.
  std::vector<emulator::Counts> counts;
};

/// With dropout everywhere, recompute, a schedule, two micro-batches and, after step 6, an evaluation.
Run train_gpt2(Rank& rank, DType precision, bool replay, bool offload = false) {
  const std::unique_ptr model = make_language_model(Config::parse(kConfig + std::string("}"), "config.json"));
  for (Module* block : model->blocks()) checkpoint(*block, {.offload = offload});
  Fsdp fsdp(rank, *model,
            {.wrap = wrap_these(model->large_parts()), .precision = precision, .offload = offload});
  AdamW optimizer(fsdp, {.clip_norm = 1});
  const auto tokens = [](int64_t rows, int64_t seed) {
    return Array::random({rows, 8}, seed).map([](double x) { return x * 9 + 18; }).to_tensor(int32);
  };
  const auto prepare = [&](const MicroBatch& batch) {
    return [=] { return std::vector{tokens(std::ssize(batch.samples), batch.position)}; };
  };
  const auto evaluate = [&] {
    const NoGrad no_grad;
    return Scores{{"loss", model->loss(tokens(3, 0), tokens(3, 0)).value().global_mean()}};
  };
  Run run;
  train(rank, {100, prepare, [&](const std::vector<Tensor>& x) { return model->loss(x[0], x[0]); }},
        optimizer,
        {.steps = 8,
         .batch_size = int64_t{2} * rank.world_size(),
         .schedule = {.peak = 0.01},
         .replay = replay,
         .evaluate = evaluate,
         .eval_every = 6},
        [&](const StepReport& step) {
          run.losses.push_back(step.result.loss);
          run.gathers.push_back(step.collectives.all_gathers);
          run.counts.push_back(emulator::counts());
        });
  run.peak_on_device = rank.allocator()->usage().peak_by_use;
  return run;
}

TEST_CASE("a steady step allocates nothing, and waits only for its result") {
  Rank rank;
  const Run run = train_gpt2(rank, bf16, false);
  CHECK(run.counts[4].allocations == run.counts[1].allocations);
  CHECK(run.counts[4].host_waits - run.counts[3].host_waits == 2);  // the second finds the gather queue done
}

TEST_CASE("steps replayed as a graph give the same bits, and launch next to nothing") {
  for (const auto& [ranks, precision] : {std::pair{1, bf16}, {2, fp32}, {3, fp16}}) {
    INFO(fmt::format("{} ranks in {}", ranks, precision));
    const Run plain = on_ranks(ranks, [&](Rank& rank) { return train_gpt2(rank, precision, false); }).front();
    const Run replayed =
        on_ranks(ranks, [&](Rank& rank) { return train_gpt2(rank, precision, true); }).front();
    CHECK(replayed.losses == plain.losses);
    CHECK(replayed.gathers[4] == plain.gathers[4]);
    CHECK(replayed.counts[4].kernels - replayed.counts[3].kernels < 10 * ranks);
    CHECK(emulator::counts().graph_launches - plain.counts[7].graph_launches >= 5 * ranks);
  }
}

TEST_CASE("offloading gives the same bits, and leaves no shards or optimizer state on the device") {
  for (const auto& [ranks, precision] : {std::pair{1, fp32}, {2, bf16}}) {
    const auto run = [&](bool replay, bool offload) {
      return on_ranks(ranks, [&](Rank& rank) { return train_gpt2(rank, precision, replay, offload); })
          .front();
    };
    const Run plain = run(false, false), offloaded = run(ranks > 1, true);
    CHECK(offloaded.losses == plain.losses);
    for (const MemoryUse use : {MemoryUse::shards, MemoryUse::optimizer}) {
      CHECK(plain.peak_on_device[static_cast<size_t>(use)] > 20'000);
      CHECK(offloaded.peak_on_device[static_cast<size_t>(use)] < 2'500);  // the scalars of the update
    }
  }
}

TEST_CASE("a checkpoint that offloads holds nothing on the device") {
  Rank rank;
  const auto twice = [](const Variable& x, const std::vector<Variable>& more) { return x * more[0]; };
  const Variable leaf = Variable::leaf(Array{{2}, {3, 5}}.to_tensor());
  const Variable product = checkpointed({.offload = true}, twice, leaf + 1, std::vector{leaf + 2});
  CHECK(rank.allocator(Place::host)->usage().held == 2 * Allocator::kAlignment);
  CHECK(rank.allocator()->usage().held == 2 * Allocator::kAlignment);  // the leaf and the product
  backward(sum(product));
  CHECK(Array::of(leaf.gradient()).values == std::vector<double>{9, 13});
}

TEST_CASE("ranks whose rates part while their steps are replayed stop") {
  const auto train = [](Rank& rank) {
    Linear model(4, 4);
    Fsdp fsdp(rank, model, {});
    Sgd sgd(fsdp, {.lr = 0.1});
    Replay replay(rank);
    const Tensor input = kernels::full({2, 4}, 1);
    for (int step = 0; step < 8; ++step) {
      if (step == 7 && rank.index() == 1) sgd.set_lr(0.2);
      sgd.step(replay, "", [&] { backward(mean_squared_error(model(input), input)); });
    }
  };
  check_contains(error_of([&] { on_ranks(2, train); }), {"replaying a step at lr 0.2"});
}

TEST_CASE("work that reads a tensor on the host cannot be replayed, and says so") {
  Rank rank;
  Replay replay(rank);
  const auto run = [&] { replay.run("", [] { Array::of(Array::random({3}, 0).to_tensor(bf16)); }); };
  run();
  check_contains(error_of(run), {"reads a tensor on the host"});
  CHECK(Array::of(Array{{1}, {3}}.to_tensor(bf16)).values[0] == 3);
}

TEST_CASE("the command trains, saves and exports on GPUs as it does on the CPU") {
  const TempFolder folder;
  const Path config = folder.write(
      "config.json", kConfig + std::string(R"(, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})"));
  const Path text = folder.write(
      "text.txt", "A sherd is a piece of a broken pot, and enough of them tell what the pot was like.");
  const auto sherd = [](std::vector<std::string> words) {
    words.insert(words.begin(), "tests/cuda/emulated_sherd");
    const Finished finished = run_process(words);
    INFO(finished.err);
    REQUIRE(finished.status == 0);
    return finished.out;
  };
  const auto loss_after_training = [&](const std::string& device, const std::string& ranks,
                                       std::vector<std::string> more) {
    more.insert(more.begin(), {"train",
                               "--model",
                               config,
                               "--data",
                               text,
                               "--seq-len",
                               "8",
                               "--batch-size",
                               "3",
                               "--steps",
                               "4",
                               "--lr",
                               "0.01",
                               "--precision",
                               "fp32",
                               "--out",
                               folder / device,
                               "--device",
                               device,
                               "--simulate-ranks",
                               ranks});
    check_contains(sherd(more), {device == "cpu" ? "cpu" : "Emulator"});
    const std::string scores = sherd({"eval", "--model", folder / device / "model", "--data", text,
                                      "--precision", "fp32", "--device", device, "--json"});
    return Json::parse(scores)["loss"].get<double>();
  };
  const double on_cpu = loss_after_training("cpu", "1", {});
  CHECK(on_cpu < 5.4);
  CHECK(std::abs(loss_after_training("cuda", "2", {"--graph", "--offload", "--recompute"}) - on_cpu) < 1e-4);
  const auto generate = [&](const char* device) {
    return sherd({"generate", "--model", folder / "cpu" / "model", "--prompt", "A sherd", "--max-tokens", "5",
                  "--temperature", "0", "--precision", "fp32", "--device", device});
  };
  CHECK(generate("cuda") == generate("cpu"));
}

TEST_CASE("on a GPU the default micro-batch is the largest that fits") {
  const TempFolder directory;
  const Path config = directory.write("config.json", kConfig + std::string("}"));
  const Finished run = run_process({"tests/cuda/emulated_sherd", "train", "--model", config, "--device",
                                    "cuda", "--batch-size", "260", "--steps", "1", "--no-save", "--data",
                                    "synthetic", "--out", directory / "run"});
  CHECK(run.status == 0);
  check_contains(run.out, {"micro-batch size 260"});  // on the CPU, 4,096 tokens make 256
  CHECK(read_file(directory / "run" / "resolved-options.toml").find("micro-batch-size") == std::string::npos);
}

TEST_CASE("a job that offloads more than the host has is refused") {
  const TempFolder folder;
  const Path vast =
      folder.write("vast.json", R"({"model_type": "gpt2", "n_embd": 131072, "n_head": 64, "n_layer": 40})");
  const Finished run = run_process({"tests/cuda/emulated_sherd", "train", "--model", vast, "--device", "cuda",
                                    "--offload", "--memory", "1000TiB", "--out", folder / "run"});
  CHECK(run.status == 2);
  check_contains(run.err, {"--offload needs", "TiB of the host's memory"});
}

}  // namespace
}  // namespace sherd::test
