// Runs the manual's C++, which the build cuts out of its pages.

#undef NDEBUG  // the manual asserts
#include <cassert>

#include "models/generate.h"
#include "sherd.h"
#include "testing/op_check.h"
#include "testing/training_check.h"
#include "tests/support/testing.h"
#include "tokenizer/tokenizer.h"

namespace {

#include "tests/docs/models_1.inc"
#include "tests/docs/models_3.inc"

struct Encoder : sherd::ModuleOf<Encoder> {
  sherd::ModuleList<Block> blocks = add_list<Block>("blocks", 2, 8);

  sherd::Variable forward(const sherd::Variable& x) const {
    return cube(forward_together(blocks, {x}).front());
  }
};

TEST_CASE("the manual's model trains, saves and resumes") {
  const sherd::test::TempFolder folder;
  const sherd::Path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  const auto program = [](sherd::Rank& rank) {
    const sherd::Variable large = sherd::kernels::random_normal({4, 8}), small = large * 0.5;
#include "tests/docs/fsdp_1.inc"
#include "tests/docs/fsdp_2.inc"
    sherd::require(outputs.size() == 3, "an output is missing");

    std::vector<sherd::Variable> batches(rank.index(), small);
    const auto loss_on = [&](const sherd::Variable& x) { return mean_squared_error(model(x), x); };
    const auto next_or_empty = [&](std::vector<sherd::Variable>& left) {
      if (left.empty()) return slice(small, 0, {0, 0});
      left.pop_back();
      return slice(small, 0, {0, 4});
    };
#include "tests/docs/fsdp_3.inc"
    optimizer.step();

    const auto prepare = [](const sherd::MicroBatch& batch) {
      return [=] { return std::vector{sherd::kernels::random_normal({std::ssize(batch.samples), 8})}; };
    };
    const sherd::Objective objective{100, prepare, [&](const auto& inputs) { return loss_on(inputs[0]); }};
#include "tests/docs/models_2.inc"

    const int64_t steps = 1000;
    int64_t taken = 0;
    const auto train_one = [&](int64_t /*step*/) { ++taken; };
#include "tests/docs/checkpoints_1.inc"
    return taken;
  };
  CHECK(sherd::test::on_ranks(2, program, {.threads = 1}).front() == 1000);
  CHECK(sherd::test::on_ranks(3, program, {.threads = 1}).front() == 0);
  CHECK(std::filesystem::exists("my-run/checkpoints/step-00000200"));
  std::filesystem::current_path(before);
}

TEST_CASE("the manual's call of generate makes tokens") {
  sherd::Rank rank;
  const auto model = make_language_model(sherd::Config::parse(
      R"({"model_type": "gpt2", "vocab_size": 256, "n_embd": 8, "n_layer": 1, "n_head": 1})", "a config"));
  const sherd::Fsdp fsdp(rank, *model);
  const auto tokenizer = sherd::byte_tokenizer();
#include "tests/docs/generating_1.inc"
  CHECK(made.size() == 50);
}

TEST_CASE("the manual's uses of the test kit pass") {
  const sherd::Rank outer;
#include "tests/docs/testing_1.inc"
#include "tests/docs/testing_2.inc"
#include "tests/docs/testing_3.inc"
  CHECK(totals == std::vector<double>{3, 3, 3});
}

}  // namespace
