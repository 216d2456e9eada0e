#include "train/spool.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <random>

#include "runtime/error.h"

namespace sherd {
namespace {

/// The same for the ranks of this job on this host, and for nobody else.
std::string agree_on_name(Rank& rank) {
  std::random_device device;
  const uint64_t drawn = std::uniform_int_distribution<uint64_t>()(device);
  const uint64_t job = rank.communicator().gather_values("a temporary file", std::vector{drawn}).front();
  utsname host{};
  uname(&host);
  return fmt::format("sherd-{:016x}", derive_key(job, std::string_view(host.nodename)));
}

/// A private folder, which the first to come makes, and later removes.
class SharedFolder {
 public:
  explicit SharedFolder(Path path) : path_(std::move(path)), is_mine_(mkdir(path_.c_str(), S_IRWXU) == 0) {
    const int error = errno;
    require<InputError>(is_mine_ || error == EEXIST, "cannot keep tokens in {}: {}",
                        path_.parent_path().string(), std::generic_category().message(error));
  }
  SharedFolder(const SharedFolder&) = delete;
  SharedFolder& operator=(const SharedFolder&) = delete;
  ~SharedFolder() {
    if (std::error_code ignored; is_mine_) std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }
  bool is_mine() const { return is_mine_; }

 private:
  Path path_;
  bool is_mine_;
};

}  // namespace

Spool::Spool(Rank& rank, Path folder) : folder_(std::move(folder)), reader_(create(rank)) {}

InputFile Spool::create(Rank& rank) {
  const SharedFolder shared(folder_ / agree_on_name(rank));
  const Path path = shared.path() / "tokens";
  if (shared.is_mine()) writer_.emplace(path);
  rank.communicator().barrier("making a temporary file");
  InputFile reader(path);
  rank.communicator().barrier("opening a temporary file");
  return reader;
}

void Spool::append(std::span<const std::byte> bytes) {
  size_ += std::ssize(bytes);
  try {
    if (writer_) writer_->append(bytes);
  } catch (const Error& error) {
    fail("{}. The tokens of the text need room in {}", error.what(), folder_.string());
  }
}

Path temporary_folder() {
  const char* const chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != 0 ? chosen : "/tmp";
}

}  // namespace sherd
