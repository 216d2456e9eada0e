#include "kernels/algebra.h"
#include "models/language_model.h"
#include "models/vision_layers.h"
#include "testing/array.h"
#include "tools/check/finding.h"
#include "train/loop.h"

namespace sherd {
namespace {

using test::Array;

constexpr int64_t kSteps = 5, kBatchSize = 7, kClasses = 37;

/// A model, what to wrap of it, and its loss on some samples and their labels.
struct Subject {
  std::shared_ptr<Module> model;
  WrapPolicy wrap;
  /// Of one sample and of its labels.
  Shape sample, labels;
  std::function<Loss(const Tensor& values, const Tensor& labels)> loss;
};

/// Values between -2 and 2 as classes.
Tensor as_classes(const Variable& values) {
  return kernels::dense(((values + 2) * (kClasses / 4.0)).tensor(), int32);
}

Subject language_model(const std::string& config) {
  const std::shared_ptr model = make_language_model(Config::parse(config, "a small model"));
  for (Module* block : model->blocks()) checkpoint(*block);
  return {model,
          wrap_these(model->large_parts()),
          {16},
          {16},
          [model](const Tensor& values, const Tensor& labels) {
            return model->loss(as_classes(values), as_classes(labels));
          }};
}

Subject gpt2() {
  return language_model(
      R"({"model_type": "gpt2", "vocab_size": 37, "n_positions": 16, "n_embd": 32, "n_layer": 2,
                            "n_head": 2, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})");
}

Subject llama() {
  return language_model(
      R"({"model_type": "llama", "vocab_size": 37, "hidden_size": 32, "intermediate_size": 40,
                            "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2})");
}

struct ImageModel : ModuleOf<ImageModel> {
  Variable forward(const Variable& x) { return head(global_average_pool(silu(norm(convolve(x))))); }

  Convolution& convolve = add<Convolution>("convolve", 3, 8, 3, ConvolutionOptions{.padding = 1});
  BatchNorm& norm = add<BatchNorm>("norm", 8, BatchNormOptions{.synchronised = true});
  Linear& head = add<Linear>("head", 8, kClasses);
};

Subject image_model() {
  const auto model = std::make_shared<ImageModel>();
  return {
      model, wrap_each<Convolution>(), {6, 6, 3}, {}, [model](const Tensor& values, const Tensor& labels) {
        return cross_entropy((*model)(values), as_classes(labels));
      }};
}

Tensor stacked(const std::vector<int64_t>& samples, const Shape& each, uint64_t seed) {
  Array all{{std::ssize(samples)}};
  for (const int64_t size : each) all.shape.push_back(size);
  for (const int64_t sample : samples)
    std::ranges::copy(Array::random(each, derive_key(seed, sample)).values, std::back_inserter(all.values));
  return all.to_tensor();
}

/// The losses and the gradient norms of a few steps.
std::array<Array, 2> trajectory(Rank& rank, const Subject& subject, bool uses_sgd, DType precision,
                                bool replay) {
  Fsdp fsdp(rank, *subject.model, {.wrap = subject.wrap, .precision = precision});
  std::unique_ptr<Optimizer> optimizer;
  if (uses_sgd) {
    optimizer = std::make_unique<Sgd>(fsdp, SgdOptions{.momentum = 0.9, .clip_norm = 1});
  } else {  // a large epsilon keeps rounding from deciding the direction of a tiny gradient
    optimizer = std::make_unique<AdamW>(fsdp, AdamWOptions{.epsilon = 0.01, .clip_norm = 1});
  }
  const auto prepare = [&](const MicroBatch& batch) {
    return [&, samples = batch.samples] {
      return std::vector{stacked(samples, subject.sample, 1), stacked(samples, subject.labels, 2)};
    };
  };
  const Objective objective{kBatchSize, prepare,
                            [&](const std::vector<Tensor>& x) { return subject.loss(x[0], x[1]); }};
  std::array<Array, 2> seen{Array{{kSteps}}, Array{{kSteps}}};
  train(rank, objective, *optimizer,
        {.steps = kSteps,
         .batch_size = kBatchSize,
         .micro_batch_size = kBatchSize,
         .schedule = {.peak = 0.002},
         .replay = replay,
         .can_defer_report = [](int64_t /*step*/) { return true; }},
        [&](const StepReport& step) {
          seen[0].values.push_back(step.result.loss);
          seen[1].values.push_back(step.result.grad_norm);
        });
  return seen;
}

}  // namespace

void check_training(Rank& rank, const Report& report) {
  for (const auto& [name, make] :
       {std::pair{"GPT-2", &gpt2}, {"Llama", &llama}, {"a convolutional network", &image_model}}) {
    const auto run = [&](Rank& on, DType precision, bool replay = false) {
      return trajectory(on, make(), make == image_model, precision, replay);
    };
    const auto compare = [&](const std::string& how, const auto& train_subject, const auto& expected,
                             double limit) {
      std::array<Array, 2> actual;
      report_error(rank, report, fmt::format("training {}, {}", name, how), limit, [&] {
        actual = train_subject();
        return std::max(relative_error(actual[0], expected[0]), relative_error(actual[1], expected[1]));
      });
      return actual;
    };
    std::array<Array, 2> on_cpu;
    {
      Rank lone({.threads = 1, .seed = rank.seed(), .device = Device::cpu});
      on_cpu = run(lone, fp32);
    }
    compare("fp32", [&] { return run(rank, fp32); }, on_cpu, 1e-4);
    const std::array<Array, 2> bf16_results =
        compare("bf16", [&] { return run(rank, bf16); }, on_cpu, test::tolerance_of(bf16));
    if (rank.gpu() != nullptr && rank.gpu()->can_capture())
      compare("bf16, as a graph", [&] { return run(rank, bf16, true); }, bf16_results, 1e-3);
  }
}

}  // namespace sherd
