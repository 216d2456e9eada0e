#include "runtime/safetensors.h"
#include "tests/tools/cli.h"

namespace sherd::test {
namespace {

using namespace std::string_literals;

/// Noisy 12x12 images in three classes, each with a bright band at its own height, and a tiny ResNet.
class Bands : public TempFolder {
 public:
  Bands() {
    write_split("train", 96);
    write_split("t10k", 31);
    write(
        "config.json",
        R"({"model_type": "resnet", "num_channels": 1, "embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]})");
  }

  Words job(const std::string& flags) const {
    return Words{"train", "--model", *this / "config.json", "--data", *this / "data"} +
           words("--precision fp32 --threads 1 " + flags);
  }

  Path train(const std::string& flags, const Words& more = {}) {
    Path out = *this / fmt::format("run {}", ++count_);
    const Finished run = sherd_cli(job(flags) + more + Words{"--out", out});
    INFO(run.err);
    REQUIRE(run.status == 0);
    return out;
  }

  Json eval(const Path& run, const Words& more = {}) const {
    const Finished scored = sherd_cli(Words{"eval", "--model", run / "model", "--data", *this / "data"} +
                                      words("--json --precision fp32") + more);
    INFO(scored.err);
    REQUIRE(scored.status == 0);
    return Json::parse(scored.out);
  }

 private:
  void write_split(const std::string& name, char count) const {
    std::string images = "\0\0\x08\x03\0\0\0"s + count + "\0\0\0\x0C\0\0\0\x0C"s,
                labels = "\0\0\x08\x01\0\0\0"s + count;
    KeySequence keys{derive_key(0, name)};
    for (int image = 0; image < count; ++image) {
      labels += static_cast<char>(image % 3);
      for (int pixel = 0; pixel < 144; ++pixel)
        images += static_cast<char>(keys.next() % 100 + (pixel / 48 == image % 3 ? 150 : 0));
    }
    write("data/" + name + "-images-idx3-ubyte", images);
    write("data/" + name + "-labels-idx1-ubyte", labels);
  }

  int count_ = 0;
};

TEST_CASE("a classifier learns, and its export scores the same") {
  Bands bands;
  const Path run =
      bands.train("--steps 60 --batch-size 16 --lr 0.01 --simulate-ranks 2", {"--eval-data", bands / "data"});
  CHECK(metric(run, "eval_top1") == std::vector<double>{1});
  const Json scores = bands.eval(
      run, Words{"--neighbours", bands / "data"} + words("--simulate-ranks 3 --micro-batch-size 4"));
  CHECK(scores["top1"] == 1);
  CHECK(scores["top5"] == 1);
  CHECK(scores["knn_top1"] == 1);
  CHECK(difference({scores["loss"].get<double>()}, metric(run, "eval_loss")) < 1e-4);

  const auto stored = SafetensorsReader(run / "model/model.safetensors").entries();
  CHECK(stored.at("classifier.1.weight").shape == Shape{3, 32});
  CHECK(stored.at("resnet.encoder.stages.1.layers.0.shortcut.convolution.weight").shape ==
        Shape{32, 16, 1, 1});
  CHECK(stored.at("resnet.embedder.embedder.normalization.num_batches_tracked").type == "I64");
}

TEST_CASE("contrastive training does not depend on the ranks, nor its collectives on the views") {
  Bands bands;
  const auto train = [&](const std::string& flags) {
    return bands.train("--objective contrastive --steps 3 --batch-size 7 --optimizer sgd --lr 0.01 " + flags);
  };
  const Path alone = train("--crops 2x12,1x8"),
             split = train("--crops 2x12,1x8 --simulate-ranks 8 --recompute");
  CHECK(difference(metric(split, "loss"), metric(alone, "loss")) < 1e-4);

  const Path two = train("--views 2 --simulate-ranks 2 --recompute"),
             eight = train("--views 8 --simulate-ranks 2 --recompute");
  CHECK(metric(eight, "all_gathers") == metric(two, "all_gathers"));
  // The stem, three blocks, two layers of the head, and all BatchNorms together.
  CHECK(metric(eight, "reduce_scatters") == std::vector<double>(3, 7));
  CHECK(metric(two, "reduce_scatters") == std::vector<double>(3, 7));
}

TEST_CASE("a contrastive export has no head, and a linear probe leaves it as it is") {
  Bands bands;
  const Path pretrained =
      bands.train("--objective contrastive --steps 20 --batch-size 16", {"--eval-data", bands / "data"});
  CHECK(bands.eval(pretrained, {"--neighbours", bands / "data"})["knn_top1"] ==
        metric(pretrained, "eval_knn_top1").back());
  check_refused(sherd_cli({"eval", "--model", pretrained / "model", "--data", bands / "data"}),
                {"no trained head", "--neighbours"});

  const Path probe = bands.train("--freeze resnet --steps 5", {"--model", pretrained / "model"});
  const Rank rank;
  const SafetensorsReader before(pretrained / "model/model.safetensors"),
      after(probe / "model/model.safetensors");
  CHECK(after.entries().size() == before.entries().size() + 2);
  for (const auto& [name, entry] : before.entries()) {
    REQUIRE(Array::of(after.read("resnet." + name)).values == Array::of(before.read(name)).values);
  }
}

TEST_CASE("wrong flags and data for images are refused") {
  const Bands bands;
  for (const auto& [flags, cause] : std::vector<std::pair<std::string, std::string>>{
           {"--objective contrastive --batch-size 8 --micro-batch-size 4", "fewer negatives"},
           {"--objective contrastive --crops 2x12,", "--crops"},
           {"--objective contrastive --crops 1x12", "from 2 to"},
           {"--objective contrastive --views 1", "--views"},
           {"--views 4", "needs --objective contrastive"},
           {"--objective lm", "needs a language model"},
           {"--seq-len 8", "--seq-len"},
       }) {
    check_refused(sherd_cli(bands.job(flags) + Words{"--out", bands / "out"}), {cause});
  }
  bands.write("photos/a/1.jpg", "\xFF\xD8\xFF broken");
  bands.write("photos/b/2.jpg", "");
  check_refused(sherd_cli(words("train --objective classify --no-shuffle") +
                          Words{"--data", bands / "photos", "--out", bands / "out"}),
                {"1.jpg"});
  bands.write("held out/0/1.gif", "GIF89a");
  check_refused(
      sherd_cli(bands.job("--steps 1") + Words{"--eval-data", bands / "held out", "--out", bands / "out"}),
      {"1.gif"});
  CHECK_FALSE(std::filesystem::exists(bands / "out"));
}

}  // namespace
}  // namespace sherd::test
