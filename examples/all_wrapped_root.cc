// A root with no parameters of its own, whose children are all units, in mixed precision.
//   tools/bazel run //examples:all_wrapped_root -- --simulate-ranks 2

#include "sherd.h"

struct Autoencoder : sherd::ModuleOf<Autoencoder> {
  sherd::Linear& narrow = add<sherd::Linear>("narrow", 8, 4);
  sherd::Linear& up = add<sherd::Linear>("up", 4, 16);
  sherd::Linear& down = add<sherd::Linear>("down", 16, 4);
  sherd::Linear& widen = add<sherd::Linear>("widen", 4, 8);

  sherd::Variable forward(const sherd::Variable& x) { return widen(down(gelu(up(narrow(x))))); }
};

int main(int argc, char** argv) {
  return sherd::launch(argc, argv, [](sherd::Rank& rank) {
    Autoencoder model;  // names, shapes and initialisers, but no storage yet
    sherd::Fsdp fsdp(rank, model, {.wrap = sherd::wrap_each<sherd::Linear>(), .precision = sherd::bf16});
    sherd::AdamW optimizer(fsdp, {.lr = 1e-2, .clip_norm = 1.0});

    for (int step = 1; step <= 200; ++step) {
      const sherd::Variable half = sherd::kernels::random_normal({32, 4});  // other data on each rank
      const sherd::Variable batch = sherd::concatenate({half, half}, 1);
      backward(mean_squared_error(model(batch), batch));
      const sherd::StepResult result = optimizer.step();
      if (rank.index() == 0 && (step == 1 || step % 50 == 0))
        fmt::print("step {} loss {:.4f}\n", step, result.loss);
    }
  });
}
