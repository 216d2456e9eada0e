// A model, an op, a loss and a data source from outside sherd, with its loop, checkpoints and metrics.
//   tools/bazel run //examples:own_training -- --simulate-ranks 2

#include <atomic>

#include "sherd.h"

constexpr int64_t kWidth = 16, kSamples = 4096;

/// An op with its gradient.
sherd::Variable cube(const sherd::Variable& x) {
  using sherd::kernels::multiply;
  const sherd::Tensor value = x.tensor();
  return record("cube", multiply(multiply(value, value), value), {x},
                [saved = x.saved()](sherd::Gradients& g) {
                  const sherd::Tensor input = saved.tensor();
                  g.add(0, multiply(multiply(multiply(input, input), 3.0), g.of_output()));
                });
}

struct Block : sherd::ModuleOf<Block> {
  sherd::Linear& up = add<sherd::Linear>("up", kWidth, 4 * kWidth);
  sherd::Linear& down = add<sherd::Linear>("down", 4 * kWidth, kWidth);

  sherd::Variable forward(const sherd::Variable& x) { return x + down(cube(tanh(up(x)))); }
};

struct Denoiser : sherd::ModuleOf<Denoiser> {
  sherd::ModuleList<Block> blocks = add_list<Block>("blocks", 2);

  sherd::Variable forward(sherd::Variable x) {
    for (Block& block : blocks) x = block(x);
    return x;
  }
};

/// A data source. This runs ahead of the step, and what it returns runs on the rank.
std::function<std::vector<sherd::Tensor>()> read_waves(const sherd::MicroBatch& batch) {
  std::vector<float> values;
  for (const int64_t sample : batch.samples) {
    for (int64_t i = 0; i < kWidth; ++i) values.push_back(std::sin(static_cast<float>(sample + i)));
  }
  return [=] { return std::vector{sherd::Tensor::from(values, {std::ssize(values) / kWidth, kWidth})}; };
}

int main(int argc, char** argv) {
  std::atomic<bool> has_finished = false;
  const int failure = sherd::launch(argc, argv, [&](sherd::Rank& rank) {
    Denoiser model;
    for (Block& block : model.blocks) sherd::checkpoint(block);
    sherd::Fsdp fsdp(rank, model, {.wrap = sherd::wrap_each<Block>()});
    sherd::AdamW optimizer(fsdp, {.clip_norm = 1});

    const auto loss = [&](const std::vector<sherd::Tensor>& batch) {
      const sherd::Variable clean = batch[0];
      const sherd::Variable noisy = clean + sherd::kernels::random_normal(clean.shape());
      return sherd::Loss(sum(abs(model(model(noisy)) - clean)),
                         static_cast<double>(clean.shape().numel()));  // two passes
    };
    has_finished =
        sherd::Run(rank, {.folder = "runs/denoiser", .resume = true, .save_every = 100})
            .train({kSamples, read_waves, loss}, optimizer,
                   {.steps = 200, .batch_size = 64, .micro_batch_size = 64, .schedule = {.peak = 0.01}});
  });
  return failure != 0 || has_finished ? failure : sherd::kStoppedStatus;
}
