// Views of three sizes go through checkpointed blocks with BatchNorm, into one loss. No flag says so.
//   tools/bazel run //examples:repeated_passes -- --simulate-ranks 2

#include "sherd.h"

constexpr int64_t kChannels = 8;

struct Block : sherd::ModuleOf<Block> {
  sherd::Convolution& convolve =
      add<sherd::Convolution>("convolve", kChannels, kChannels, 3, sherd::ConvolutionOptions{.padding = 1});
  sherd::BatchNorm& norm =
      add<sherd::BatchNorm>("norm", kChannels, sherd::BatchNormOptions{.synchronised = true, .relu = true});

  sherd::Variable forward(const sherd::Variable& x) { return norm.with_residual(convolve(x), x); }
};

struct Encoder : sherd::ModuleOf<Encoder> {
  sherd::ModuleList<Block> blocks = add_list<Block>("blocks", 3);
  sherd::Linear& head = add<sherd::Linear>("head", kChannels, kChannels);

  sherd::Variable forward(sherd::Variable x) {
    for (Block& block : blocks) x = block(x);
    return head(global_average_pool(x));
  }
};

int main(int argc, char** argv) {
  return sherd::launch(argc, argv, [](sherd::Rank& rank) {
    Encoder model;
    for (Block& block : model.blocks) sherd::checkpoint(block);
    sherd::Fsdp fsdp(rank, model,
                     {.wrap = sherd::wrap_each<Block>(),
                      .precision = sherd::bf16,
                      .fp32_units = sherd::wrap_each<sherd::BatchNorm>()});
    sherd::Sgd optimizer(fsdp, {.lr = 0.1, .momentum = 0.9});

    for (int step = 1; step <= 100; ++step) {
      // The task: find each image's colour under the noise, from any of its views.
      const sherd::Variable colours = sherd::kernels::random_normal({16, 1, 1, kChannels});
      const auto loss_on_view = [&](int64_t side) {
        const sherd::Variable view = colours + sherd::kernels::random_normal({16, side, side, kChannels});
        return mean_squared_error(model(view), reshape(colours, {16, kChannels}));
      };
      backward((loss_on_view(14) + loss_on_view(6) + loss_on_view(6)) * (1.0 / 3));
      const sherd::StepResult result = optimizer.step();
      if (rank.index() == 0 && (step == 1 || step % 25 == 0))
        fmt::print("step {} loss {:.4f}\n", step, result.loss);
    }
  });
}
