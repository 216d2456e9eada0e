#pragma once

#include <chrono>
#include <string>
#include <thread>

namespace sherd {

/// For a condition variable, which would take a wait that overflows its clock as already over.
std::chrono::duration<double> bounded_wait(double seconds);

/// Ends the process with an error and status 1 if it lives too long. For calls that cannot be interrupted.
class Deadline {
 public:
  Deadline(double seconds, std::string error);

 private:
  std::jthread watcher_;
};

}  // namespace sherd
