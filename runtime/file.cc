#include "runtime/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "runtime/error.h"

namespace sherd {
namespace {

/// After so many bytes the disk is set to work, so that it runs while the rest is still being written.
constexpr int64_t kWritebackBytes = int64_t{32} << 20;

template <class Kind>
[[noreturn]] void fail_to(std::string_view action, const Path& path) {
  fail<Kind>("cannot {} {}: {}", action, path.string(), std::generic_category().message(errno));
}

template <class Kind>
std::shared_ptr<FILE> open(const Path& path, const char* mode, std::string_view action) {
  FILE* const file = std::fopen(path.c_str(), mode);
  if (file == nullptr) fail_to<Kind>(action, path);
  return {file, [](FILE* opened) { std::fclose(opened); }};
}

}  // namespace

InputFile::InputFile(Path path) : path_(std::move(path)) {
  // Asked first, because opening a pipe would wait for its writer.
  std::error_code error;
  size_ = static_cast<int64_t>(std::filesystem::file_size(path_, error));
  require<InputError>(!error, "cannot read {}: {}", path_.string(),
                      error == std::errc::not_supported ? "Not a regular file" : error.message());
  file_ = open<InputError>(path_, "rbe", "read");
}

void InputFile::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(fileno(file_.get()), bytes.data(), bytes.size(), offset);
    if (count < 0) fail_to<InputError>("read", path_);
    require<InputError>(count > 0, "{} ends too soon, at byte {}", path_.string(), offset);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::string InputFile::read_text(int64_t offset, int64_t count) const {
  std::string text(count, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string InputFile::read_all(int64_t most_bytes) const {
  require<InputError>(size_ <= most_bytes, "{} has {} bytes, and the limit is {}", path_.string(), size_,
                      most_bytes);
  return read_text(0, size_);
}

std::shared_ptr<const std::byte> InputFile::map() const {
  if (size_ == 0) return nullptr;
  void* const mapping = mmap(nullptr, size_, PROT_READ, MAP_SHARED, fileno(file_.get()), 0);
  if (mapping == MAP_FAILED) fail_to<InputError>("map", path_);
  return {static_cast<std::byte*>(mapping), [bytes = size_](std::byte* data) { munmap(data, bytes); }};
}

OutputFile::OutputFile(Path path, const char* mode, std::string_view action)
    : path_(std::move(path)), file_(open<Error>(path_, mode, action)) {}

OutputFile::OutputFile(Path path) : OutputFile(std::move(path), "wbxe", "create") {}

OutputFile OutputFile::reopen(Path path) { return {std::move(path), "abe", "write"}; }

void OutputFile::append(std::span<const std::byte> bytes) {
  unstarted_bytes_ += std::ssize(bytes);
  while (!bytes.empty()) {
    const ssize_t count = write(fileno(file_.get()), bytes.data(), bytes.size());
    if (count < 0) fail_to<Error>("write", path_);
    bytes = bytes.subspan(count);
  }
  if (unstarted_bytes_ < kWritebackBytes) return;
  unstarted_bytes_ = 0;
  sync_file_range(fileno(file_.get()), 0, 0, SYNC_FILE_RANGE_WRITE);  // only a hint: `sync` reports failures
}

void OutputFile::truncate(int64_t size) {
  const int descriptor = fileno(file_.get());
  if (ftruncate(descriptor, size) != 0 || lseek(descriptor, size, SEEK_SET) < 0)
    fail_to<Error>("write", path_);
}

void OutputFile::sync() {
  if (fsync(fileno(file_.get())) != 0) fail_to<Error>("write", path_);
}

bool OutputFile::try_lock() {
  // Some cluster file systems have no locks, and say so with other errors.
  if (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  // A lock on a file that has lost its name would keep nobody out.
  struct stat opened = {}, named = {};
  return fstat(fileno(file_.get()), &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

bool is_taken(const Path& path) {
  std::error_code unreachable;
  return std::filesystem::exists(std::filesystem::symlink_status(path, unreachable));
}

bool stays_inside(const std::string& name) {
  const Path path = name;
  const auto is_name = [](const Path& part) { return !part.empty() && part != "." && part != ".."; };
  return !path.empty() && path.is_relative() && name.find('\0') == std::string::npos &&
         std::ranges::all_of(path, is_name);
}

bool make_folder(const Path& path) {
  std::error_code error;
  const bool is_new = std::filesystem::create_directories(path, error);
  require<InputError>(!error, "cannot create the folder {}: {}", path.string(), error.message());
  return is_new;
}

void write_new_file(const Path& path, std::string_view text) {
  OutputFile file(path);
  file.append(text);
  file.sync();
}

void sync_folder(const Path& folder) {
  const std::shared_ptr<FILE> opened = open<Error>(folder / ".", "re", "open");
  // EINVAL comes from a file system on which folders need no syncing.
  if (fsync(fileno(opened.get())) != 0 && errno != EINVAL) fail_to<Error>("write", folder);
}

void rename_durably(const Path& from, const Path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_to<Error>("rename", from);
  sync_folder(to.parent_path());
}

Path move_aside(const Path& path, const Path& wanted) {
  Path free = wanted;
  for (int attempt = 2; is_taken(free); ++attempt) free = fmt::format("{}-{}", wanted.string(), attempt);
  rename_durably(path, free);
  return free;
}

}  // namespace sherd
