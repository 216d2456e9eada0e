#include "train/data_files.h"

#include <algorithm>
#include <cctype>

#include "runtime/error.h"

namespace sherd {
namespace {

namespace fs = std::filesystem;

/// Also what macOS and Windows leave in folders.
bool is_hidden(const Path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db" || name == "desktop.ini";
}

std::vector<Path> list_folder(const Path& folder) {
  std::vector<Path> files;
  try {
    fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink);
    for (; entry != fs::end(entry); ++entry) {
      if (is_hidden(entry->path())) {
        entry.disable_recursion_pending();
      } else if (!entry->is_directory()) {
        files.push_back(entry->path());
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail<InputError>("cannot list {}: {}", folder.string(), error.code().message());
  }
  require<InputError>(!files.empty(), "{} holds no files", folder.string());
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::vector<Path> list_data_files(const std::vector<Path>& files_and_folders) {
  std::vector<Path> files;
  for (const Path& path : files_and_folders) {
    if (std::error_code unreachable; fs::is_directory(path, unreachable)) {
      std::ranges::move(list_folder(path), std::back_inserter(files));
    } else {
      files.push_back(path);
    }
  }
  return files;
}

std::string extension_of(const Path& file) {
  std::string extension = file.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char c) { return std::tolower(c); });
  return extension;
}

}  // namespace sherd
