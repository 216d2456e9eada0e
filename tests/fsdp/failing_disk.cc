#include "tests/fsdp/failing_disk.h"

#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <thread>

namespace sherd::test {
namespace {

std::atomic<int> calls_until_failure = -1;
std::atomic<bool> is_slow = false;

bool fails() {
  if (is_slow) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  if (calls_until_failure < 0) return false;
  if (calls_until_failure-- != 0) return false;
  errno = ENOSPC;
  return true;
}

}  // namespace

FailingDisk::FailingDisk(int calls_before) { calls_until_failure = calls_before; }
FailingDisk::~FailingDisk() { calls_until_failure = -1; }
bool FailingDisk::has_failed() { return calls_until_failure < 0; }

SlowDisk::SlowDisk() { is_slow = true; }
SlowDisk::~SlowDisk() { is_slow = false; }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker chooses these names
extern "C" {
ssize_t __real_write(int file, const void* data, size_t size);
int __real_fsync(int file);
int __real_rename(const char* from, const char* to);

ssize_t __wrap_write(int file, const void* data, size_t size) {
  return fails() ? -1 : __real_write(file, data, size);
}
int __wrap_fsync(int file) { return fails() ? -1 : __real_fsync(file); }
int __wrap_rename(const char* from, const char* to) { return fails() ? -1 : __real_rename(from, to); }
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace sherd::test
