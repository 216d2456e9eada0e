#include "fsdp/checkpoints.h"

#include <fstream>
#include <set>

#include "models/export.h"
#include "runtime/json.h"
#include "tests/fsdp/failing_disk.h"
#include "tests/fsdp/trainer.h"

namespace sherd::test {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

Names names_in(const Path& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

void flip_bit(const Path& file, int64_t offset) {
  std::string bytes = read_file(file);
  bytes[offset < 0 ? bytes.size() + offset : offset] ^= 2;
  std::ofstream(file, std::ios::binary) << bytes;
}

/// Goes on from whatever the folder holds, and saves each of these steps.
Outcome train_and_save(const Path& folder, int world_size, std::vector<int> steps,
                       CheckpointOptions options = {}) {
  return on_ranks(world_size,
                  [&](Rank& rank) {
                    Trainer trainer(rank);
                    Checkpoints checkpoints(trainer.adamw, folder, options);
                    int64_t done = checkpoints.resume().value_or(Resumed()).step;
                    for (const int step : steps) {
                      trainer.train({std::exchange(done, step), step});
                      checkpoints.save(step, {{"bytes", std::string("\0\xff", 2)}, {"empty", ""}});
                    }
                    return trainer.outcome();
                  })
      .front();
}

std::pair<Resumed, Outcome> resume(const Path& folder, int world_size, const FsdpOptions& options = {}) {
  return on_ranks(world_size,
                  [&](Rank& rank) {
                    Trainer trainer(rank, small_parts(), options);
                    const Resumed resumed = Checkpoints(trainer.adamw, folder).resume().value_or(Resumed());
                    return std::pair(resumed, trainer.outcome());
                  })
      .back();
}

TEST_CASE("a checkpoint loads bit for bit at any world size and wrapping", "[emulated][quick]") {
  const TempFolder folder;
  const Outcome saved = train_and_save(folder.path(), 4, {2});
  for (const int world_size : {1, 3, 6}) {
    for (const FsdpOptions& options : {FsdpOptions{}, FsdpOptions{.wrap = wrap_marked(), .flatten = false},
                                       FsdpOptions{.sharding = Sharding::none}}) {
      const auto [resumed, loaded] = resume(folder.path(), world_size, options);
      CHECK(resumed.step == 2);
      CHECK(resumed.notes == Notes{{"bytes", std::string("\0\xff", 2)}, {"empty", ""}});
      CHECK(difference(loaded, saved).first == 0);
    }
  }
  CHECK(Json::parse(read_file(folder / "step-00000002/manifest.json"))["version"] == 1);
}

TEST_CASE("replicas are saved once, and ranges of large tensors load across blocks") {
  const TempFolder folder;
  const Spec wide = chain({U(dense(8, 700)), U(dense(700, 1001))});
  const auto run = [&](int world_size, int group_size, bool saves) {
    return on_ranks(world_size,
                    [&](Rank& rank) {
                      Trainer trainer(rank, wide, {.wrap = wrap_marked(), .group_size = group_size});
                      Checkpoints checkpoints(trainer.adamw, folder.path());
                      if (saves) {
                        trainer.train({0, 1});
                        checkpoints.save(1);
                      } else {
                        checkpoints.load(checkpoints.path_of(1));
                      }
                      return trainer.outcome();
                    })
        .back();
  };
  const Outcome saved = run(4, 2, true);
  CHECK(names_in(folder / "step-00000001") ==
        Names{"manifest.json", "shard-00000.safetensors", "shard-00001.safetensors"});
  CHECK(difference(run(3, 0, false), saved).first == 0);
}

TEST_CASE("training goes on during a save, which holds the state at its start", "[emulated][quick]") {
  const TempFolder folder;
  const auto run = [&](const SlowDisk* disk) {
    return on_ranks(3,
                    [&](Rank& rank) {
                      Trainer trainer(rank, small_parts(), marked_units(fp16));
                      Checkpoints checkpoints(trainer.adamw, folder.path());
                      if (disk == nullptr) {
                        checkpoints.resume();
                      } else {
                        trainer.train({0, 2});
                        rank.keys().drawn += rank.index();
                        checkpoints.start_save(2);
                      }
                      trainer.train({2, 4});
                      checkpoints.finish();
                      return std::pair(trainer.outcome(), rank.keys().drawn);
                    })
        .back();
  };
  const SlowDisk disk;
  const auto unbroken = run(&disk), resumed = run(nullptr);
  CHECK(difference(resumed.first, unbroken.first).first == 0);
  CHECK(resumed.second == unbroken.second);
}

TEST_CASE("whichever write, sync or rename fails, the old or the new checkpoint is whole") {
  const TempFolder original;
  const Outcome old_state = train_and_save(original.path(), 2, {1});
  const Outcome new_state = unbroken(2, 2);
  std::set<int64_t> found;
  for (int call = 0;; ++call) {
    const TempFolder folder;
    fs::copy(original.path(), folder.path(), fs::copy_options::recursive);
    std::string error;
    {
      const FailingDisk disk(call);
      error = error_of([&] { train_and_save(folder.path(), 2, {2}, {.keep = 1}); });
      if (!FailingDisk::has_failed()) break;
    }
    INFO(call);
    check_contains(error, {"cannot ", "No space left"});
    const auto [resumed, state] = resume(folder.path(), 1);
    CHECK(resumed.damaged.empty());
    CHECK(difference(state, resumed.step == 1 ? old_state : new_state).first == 0);
    found.insert(resumed.step);

    train_and_save(folder.path(), 1, {3}, {.keep = 1});
    CHECK(names_in(folder.path()) == Names{"step-00000003"});
  }
  CHECK(found == std::set<int64_t>{1, 2});
}

TEST_CASE("a rank that saves alone stops all, with what each was doing") {
  const TempFolder folder;
  const auto body = [&](Rank& rank) {
    Trainer trainer(rank);
    if (rank.index() == 0) Checkpoints(trainer.adamw, folder.path()).save(0);
    trainer.train({0, 1});
    fail("the step was taken");
  };
  check_contains(
      error_of([&] { launch({.simulated_ranks = 3, .rank = stressed()}, body); }),
      {"rank 0: step 1, barrier of \"finishing a checkpoint\"", "rank 1 to 2: step 1, all-gather"});
  CHECK(names_in(folder.path()).empty());
}

TEST_CASE("a damaged checkpoint is named and kept, and the one before it is used", "[quick]") {
  const TempFolder original;
  train_and_save(original.path(), 2, {1, 2});
  const Outcome before = unbroken(2, 1);
  const auto cut = [](const Path& file) { fs::resize_file(file, fs::file_size(file) - 1); };
  for (const char* name : {"manifest.json", "shard-00000.safetensors", "shard-00001.safetensors"}) {
    for (const auto& damage : std::vector<std::function<void(const Path&)>>{
             cut, [](const Path& file) { fs::remove(file); },
             [](const Path& file) { fs::resize_file(file, 0); }, [](const Path& file) { flip_bit(file, 33); },
             [](const Path& file) { flip_bit(file, -5); },
             [&](const Path& file) {
               fs::copy(original / "step-00000001" / file.filename(), file,
                        fs::copy_options::overwrite_existing);
               if (file.extension() == ".json") cut(file);
             }}) {
      const TempFolder folder;
      fs::copy(original.path(), folder.path(), fs::copy_options::recursive);
      damage(folder / "step-00000002" / name);
      const auto [resumed, state] = resume(folder.path(), 3);
      REQUIRE(resumed.damaged.size() == 1);
      check_contains(resumed.damaged.front(), {name, "step-00000002.damaged"});
      CHECK(difference(state, before).first == 0);
      CHECK(names_in(folder.path()) == Names{"step-00000001", "step-00000002.damaged"});
    }
  }

  for (const char* step : {"step-00000001", "step-00000002"})
    cut(original / step / "shard-00001.safetensors");
  check_contains(error_of([&] { resume(original.path(), 2); }),
                 {"input: every checkpoint", "step-00000001", "step-00000002"});
  CHECK(names_in(original.path()) == Names{"step-00000001", "step-00000002"});
}

TEST_CASE("a checkpoint of another model or of a later format is refused, and not taken for damaged") {
  const TempFolder folder;
  train_and_save(folder.path(), 1, {1, 2});
  {
    Rank rank(stressed());
    Trainer other(rank, chain({dense(8, 41)}), {});
    Checkpoints checkpoints(other.adamw, folder.path());
    check_contains(error_of([&] { checkpoints.resume(); }),
                   {"input: ", "step-00000002", "[40, 8]", "[41, 8]"});
    check_contains(error_of([&] { checkpoints.save(2); }), {"cannot save step 2"});
  }
  const std::string rest = "\"version\": 2}\n";
  folder.write("step-00000002/manifest.json",
               fmt::format("{{\"crc32c\": \"{:08x}\",\n{}",
                           Manifest::checksum_of(std::as_bytes(std::span(rest))), rest));
  check_contains(error_of([&] { resume(folder.path(), 1); }), {"input: ", "version 2", "later release"});
  CHECK(names_in(folder.path()) == Names{"step-00000001", "step-00000002"});
}

TEST_CASE("pruning deletes nothing that sherd did not write") {
  const TempFolder folder, elsewhere;
  train_and_save(folder.path(), 1, {1, 2});
  folder.write("step-00000001/why this one is good.txt", "");
  folder.write("step-00000009.partial/mine", "");
  folder.write("step-1/manifest.json", "");
  fs::rename(folder / "step-00000002", elsewhere / "moved");
  fs::create_directory_symlink(elsewhere / "moved", folder / "step-00000002");
  train_and_save(folder.path(), 1, {3, 4, 5});
  CHECK(names_in(folder.path()) == Names{"step-00000001", "step-00000002", "step-00000004", "step-00000005",
                                         "step-00000009.partial", "step-1"});
  CHECK(names_in(folder / "step-00000001").size() == 3);
  CHECK(names_in(elsewhere / "moved").size() == 2);
}

TEST_CASE("save, load and export need no more memory than training and one block") {
  const TempFolder folder;
  const Spec deep = chain({U(dense(8, 600)), U(dense(600, 600)), U(dense(600, 600)), U(dense(600, 600))});
  const auto equal =
      on_ranks(2,
               [&](Rank& rank) {
                 Trainer trainer(rank, deep);
                 trainer.train({0, 2});
                 rank.synchronize();
                 rank.allocator()->set_limit(rank.allocator()->usage().peak + Manifest::kBlockBytes);

                 Checkpoints checkpoints(trainer.adamw, folder / "checkpoints");
                 checkpoints.start_save(2);
                 trainer.train({2, 3});
                 checkpoints.resume();
                 CheckpointReader reader(checkpoints.path_of(2));
                 const auto export_from = [&](const char* name, const WeightReader& read) {
                   export_model(trainer.model, {"Tree", ""}, Config::parse("{}", ""), read, folder / name);
                   rank.communicator().barrier("exported");
                   return read_file(folder / name / "model.safetensors");
                 };
                 const std::string live = export_from(
                     "live", [&](const Parameter& p, Range r) { return trainer.fsdp.weights(p, r); });
                 return static_cast<int>(live == export_from("saved", [&](const Parameter& p, Range r) {
                                           return reader.weights(p.name(), r);
                                         }));
               },
               {.threads = 1});
  CHECK(equal == std::vector{1, 1});
}

}  // namespace
}  // namespace sherd::test
