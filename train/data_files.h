#pragma once

#include <vector>

#include "runtime/file.h"

namespace sherd {

/// The given files in their order, with each folder replaced by the files below it, sorted by path.
/// Hidden files and folders are passed over. A folder with no files is an `InputError`.
std::vector<Path> list_data_files(const std::vector<Path>& files_and_folders);

/// The extension in lower case, with its dot.
std::string extension_of(const Path& file);

}  // namespace sherd
