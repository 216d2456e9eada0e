#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace sherd {

using Path = std::filesystem::path;

/// A regular file, open for reading. Failures are `InputError`s that name it.
class InputFile {
 public:
  explicit InputFile(Path path);

  const Path& path() const { return path_; }
  int64_t size() const { return size_; }

  void read(int64_t offset, std::span<std::byte> bytes) const;
  std::string read_text(int64_t offset, int64_t count) const;
  /// The whole file. A larger one is refused unread.
  std::string read_all(int64_t most_bytes) const;
  /// The whole file, mapped for as long as the pointer lives. Null for an empty file.
  std::shared_ptr<const std::byte> map() const;

 private:
  Path path_;
  std::shared_ptr<FILE> file_;
  int64_t size_ = 0;
};

/// A file that is written at its end. Failures name it.
class OutputFile {
 public:
  /// Makes a new file. It never replaces one that exists.
  explicit OutputFile(Path path);
  /// Opens one and changes nothing in it, or makes it if there is none.
  static OutputFile reopen(Path path);

  /// Hands the bytes to the system at once, so that readers see them.
  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  void truncate(int64_t size);
  /// Waits until the file is on disk.
  void sync();
  /// Returns false if another has locked the file, or removed it. The lock ends with this object, or with its
  /// process.
  bool try_lock();

 private:
  OutputFile(Path path, const char* mode, std::string_view action);

  Path path_;
  std::shared_ptr<FILE> file_;
  int64_t unstarted_bytes_ = 0;
};

/// Whether anything has this name, if only a broken link.
bool is_taken(const Path& path);
/// Whether a name that a file gives leads to somewhere below the folder that it is taken from.
bool stays_inside(const std::string& name);
/// Makes a folder and those above it, or throws an `InputError`. Returns whether it is new.
bool make_folder(const Path& path);
/// Makes a new file, and waits until it is on disk.
void write_new_file(const Path& path, std::string_view text);
/// Waits until the names in a folder are on disk.
void sync_folder(const Path& folder);
/// Renames within one folder, in one step, and waits until that is on disk. It replaces a file named `to`.
void rename_durably(const Path& from, const Path& to);
/// Moves a file or folder to `wanted`, or if that is taken to `wanted`-2 and so on. Returns where it went.
Path move_aside(const Path& path, const Path& wanted);

}  // namespace sherd
