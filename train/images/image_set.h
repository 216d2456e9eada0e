#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "train/images/image.h"

namespace sherd {

/// Images, read when they are asked for, and their classes if they have any.
struct ImageSet {
  /// Which part to take of a folder that has both: IDX files by their names, or the subfolders train/ and
  /// test/ or val/.
  enum class Split : uint8_t { train, test };

  /// JPEG and PNG files and folders of them, where each subfolder is a class; or one IDX file of images or
  /// its folder, with the labels in the file beside it.
  static ImageSet open(const std::vector<Path>& files_and_folders, Split split);
  static ImageSet random(int64_t count, int64_t side, uint64_t key);

  bool has_labels() const { return !labels.empty(); }
  void require_labels() const;
  /// Numbers the classes as `names` does. Classes that are only numbers or WordNet ids keep their order
  /// instead, if there are as many.
  void relabel(const std::vector<std::string>& names);

  std::string origin;
  /// A file that is in no class's folder, if that is why there are no labels.
  std::string stray;
  int64_t size = 0;
  /// Safe to call from any thread.
  std::function<Image(int64_t index)> load;
  /// Empty, or one for each image.
  std::vector<int32_t> labels;
  std::vector<std::string> classes;
  /// If all images are known to have it.
  std::optional<int64_t> side;
};

}  // namespace sherd
