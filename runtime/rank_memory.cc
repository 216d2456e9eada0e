#include "runtime/rank_memory.h"

#include <unistd.h>

#include <fstream>

#include "runtime/file.h"
#include "runtime/mpi_world.h"

namespace sherd {
namespace {

/// The least limit on a control group or on those above it. One with no limit says "max".
int64_t least_limit(const Path& root, Path group, const char* file) {
  int64_t least = INT64_MAX;
  for (;; group = group.parent_path()) {
    if (int64_t limit = 0; std::ifstream(root / group / file) >> limit) least = std::min(least, limit);
    if (group.empty()) return least;
  }
}

int64_t host_memory() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const Path group = Path(line.substr(line.find('/') + 1)).relative_path();
    if (line.starts_with("0::")) bytes = std::min(bytes, least_limit("/sys/fs/cgroup", group, "memory.max"));
    if (line.find(":memory:") != std::string::npos)
      bytes = std::min(bytes, least_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
  }
  return bytes;
}

}  // namespace

int64_t host_memory_of(const Rank& rank) {
  const MpiWorld* const world = MpiWorld::join();
  return host_memory() / (world != nullptr && world->size() > 1 ? world->ranks_on_host() : rank.world_size());
}

int64_t memory_of(const Rank& rank) {
  return rank.gpu() != nullptr ? rank.gpu()->total_bytes() : host_memory_of(rank);
}

}  // namespace sherd
