#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <string>
#include <vector>

#include "runtime/file.h"
#include "testing/array.h"
#include "testing/ranks.h"

namespace sherd::test {

/// Runs `body` on a stressed rank in each way that kernels can run. On a GPU, that is with cached memory and
/// with an allocation for each tensor. On the CPU, with each instruction set, on one thread and on three.
void on_each_path(const std::function<void()>& body);

/// The message of what `action` throws, with "input: " in front for an `InputError`.
std::string error_of(const std::function<void()>& action);

/// Requires that `text` has each of the parts.
void check_contains(const std::string& text, std::initializer_list<std::string_view> parts);

/// A new, empty folder, with a space in its name.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }
  /// Makes or replaces a file, with the folders above it.
  Path write(const Path& name, std::string_view contents) const;

 private:
  Path path_;
};

std::string read_file(const Path& path);

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

struct Finished {
  int status;
  std::string out, err;
};

/// Runs a program, under mpirun if `mpi_ranks` is not zero.
Finished run_process(const std::vector<std::string>& command, int mpi_ranks = 0);

}  // namespace sherd::test
