#pragma once

// The linker sends this binary's calls of write, fsync and rename through failing_disk.cc.
namespace sherd::test {

/// While it lives, one of those calls fails as on a full disk.
class FailingDisk {
 public:
  explicit FailingDisk(int calls_before);
  ~FailingDisk();

  static bool has_failed();
};

/// While it lives, each of them takes some milliseconds.
class SlowDisk {
 public:
  SlowDisk();
  ~SlowDisk();
};

}  // namespace sherd::test
