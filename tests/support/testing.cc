#include "tests/support/testing.h"

#include <fcntl.h>
#include <hwy/targets.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

namespace sherd::test {

void on_each_path(const std::function<void()>& body) {
  if (Rank().gpu() != nullptr) {
    for (const bool is_exact : {false, true}) {
      INFO("exact memory: " << is_exact);
      RankOptions options = stressed();
      options.exact_memory = is_exact;
      const Rank rank(options);
      body();
    }
    return;
  }
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  };
  const int64_t supported = hwy::SupportedTargets();
  const Restore restore;
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_NEON, HWY_STATIC_TARGET}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    for (const int threads : {1, 3}) {
      INFO(hwy::TargetName(target) << " on " << threads << " threads");
      const Rank rank(stressed(threads));
      body();
    }
  }
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return std::string("input: ") + error.what();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

void check_contains(const std::string& text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    INFO("looking for \"" << part << "\" in: " << text);
    CHECK(text.find(part) != std::string::npos);
  }
}

TempFolder::TempFolder() {
  std::string name = std::filesystem::temp_directory_path() / "sherd test XXXXXX";
  require(mkdtemp(name.data()) != nullptr, "cannot make {}", name);
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path TempFolder::write(const Path& name, std::string_view contents) const {
  Path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << contents;
  return file;
}

std::string read_file(const Path& path) {
  const InputFile file(path);
  return file.read_text(0, file.size());
}

Finished run_process(const std::vector<std::string>& command, int mpi_ranks) {
  std::vector<std::string> words;
  if (mpi_ranks > 0) {
    words = {"mpirun",
             "--allow-run-as-root",
             "--oversubscribe",
             "--mca",
             "pml",
             "ob1",
             "--mca",
             "btl",
             "self,sm",
             "-x",
             "LSAN_OPTIONS=detect_leaks=0",  // Open MPI frees little of what it takes
             "-n",
             std::to_string(mpi_ranks)};
  }
  words.insert(words.end(), command.begin(), command.end());
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const TempFolder folder;
  const Path out = folder / "out", err = folder / "err";
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  pid_t child = 0;
  const int refused = posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  require(refused == 0, "cannot start {}", words[0]);
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read_file(out), read_file(err)};
}

}  // namespace sherd::test

#ifdef __SANITIZE_THREAD__
// Threads share oneDNN's cache of primitives through atomics, which the sanitizer cannot see in a prebuilt
// library.
extern "C" const char* __tsan_default_suppressions() { return "called_from_lib:libdnnl.so\n"; }
#endif
