#include "train/images/image_set.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <set>

#include "runtime/error.h"
#include "runtime/printable.h"
#include "runtime/random.h"
#include "train/data_files.h"
#include "train/images/idx.h"

namespace sherd {
namespace {

/// Files with these names must load. The last few load only if they are misnamed, but to pass over them would
/// lose data.
constexpr std::array kImageExtensions{".jpg", ".jpeg", ".png", ".avif", ".bmp",
                                      ".gif", ".heic", ".tif", ".tiff", ".webp"};

bool name_has(const Path& file, std::string_view part) {
  return file.filename().string().find(part) != std::string::npos;
}

/// Such as "7", or ImageNet's "n01440764".
bool is_numeral(const std::string& name) {
  return name.size() > (name.starts_with('n') ? 1 : 0) &&
         name.find_first_not_of("0123456789", name.starts_with('n') ? 1 : 0) == std::string::npos;
}

/// The split's own subfolder, if the folder is divided so.
Path part_of(const Path& folder, ImageSet::Split split) {
  std::error_code unreachable;
  for (const char* held_out : {"test", "val", "valid", "validation"}) {
    if (std::filesystem::is_directory(folder / "train", unreachable) &&
        std::filesystem::is_directory(folder / held_out, unreachable)) {
      return folder / (split == ImageSet::Split::train ? "train" : held_out);
    }
  }
  return folder;
}

void number_classes(ImageSet& set) {
  for (int32_t label = 0; label <= std::ranges::max(set.labels); ++label)
    set.classes.push_back(std::to_string(label));
}

ImageSet from_array(std::string origin, IdxArray array, int64_t channels) {
  const auto images = std::make_shared<const IdxArray>(std::move(array));
  const int64_t height = images->shape[1], width = images->shape[2], bytes = height * width * channels;
  const auto load = [=](int64_t index) {
    const auto first = images->values.begin() + index * bytes;
    return Image{height, width, channels, {first, first + bytes}};
  };
  return {
      .origin = std::move(origin), .size = images->shape[0], .load = load, .side = std::min(height, width)};
}

/// "train-images-idx3-ubyte.gz" goes with "train-labels-idx1-ubyte", gzipped or not.
std::optional<Path> labels_beside(const Path& images) {
  std::string name = (images.extension() == ".gz" ? images.stem() : images.filename()).string();
  if (!name_has(name, "images")) return std::nullopt;
  name.replace(name.find("images"), 6, "labels");
  name.replace(name.find("idx3"), 4, "idx1");
  for (const Path& file : {images.parent_path() / name, images.parent_path() / (name + ".gz")}) {
    if (std::filesystem::exists(file)) return file;
  }
  return std::nullopt;
}

ImageSet open_idx(std::vector<Path> files, ImageSet::Split split, const Path& given) {
  // Some tools unpack a file and keep the packed one too.
  const std::vector<Path> all = files;
  std::erase_if(files, [&](const Path& file) {
    return file.extension() == ".gz" && std::ranges::count(all, file.parent_path() / file.stem()) > 0;
  });
  const bool wants_train = split == ImageSet::Split::train;
  if (files.front() != given && (files.size() > 1 || !wants_train)) {
    std::erase_if(files, [&](const Path& file) { return name_has(file, "train") != wants_train; });
  }
  require<InputError>(files.size() == 1, "{} does not have just one IDX file of {} images: name the file",
                      given.string(), wants_train ? "training" : "held-out");

  ImageSet set = from_array(files.front().string(), read_idx(files.front(), 3), 1);
  if (const std::optional<Path> file = labels_beside(files.front())) {
    const IdxArray labels = read_idx(*file, 1);
    require<InputError>(labels.shape[0] == set.size, "{} has {} labels for {} images", file->string(),
                        labels.shape[0], set.size);
    set.labels.assign(labels.values.begin(), labels.values.end());
    number_classes(set);
  }
  return set;
}

/// `folders` has each file's class, or "" for none.
ImageSet from_files(std::string origin, std::vector<Path> files, const std::vector<std::string>& folders) {
  require<InputError>(!files.empty(), "{} holds no JPEG, PNG or IDX images", origin);
  ImageSet set{.origin = std::move(origin), .size = std::ssize(files)};
  if (const auto stray = std::ranges::find(folders, ""); stray != folders.end())
    set.stray = files[stray - folders.begin()];
  set.load = [all = std::make_shared<std::vector<Path>>(std::move(files))](int64_t index) {
    return decode_image((*all)[index]);
  };
  if (!set.stray.empty()) return set;

  const std::set<std::string> distinct(folders.begin(), folders.end());
  std::vector<std::string> names(distinct.begin(), distinct.end());
  if (std::ranges::all_of(names, is_numeral))
    std::ranges::stable_sort(names, {}, &std::string::size);  // 2 before 10
  std::map<std::string, int32_t> numbers;
  for (const std::string& name : names) {
    numbers[name] = static_cast<int32_t>(set.classes.size());
    set.classes.push_back(printable(name));
  }
  for (const std::string& folder : folders) set.labels.push_back(numbers[folder]);
  return set;
}

}  // namespace

ImageSet ImageSet::open(const std::vector<Path>& files_and_folders, Split split) {
  std::vector<Path> images, idx_files;
  std::vector<std::string> folders;
  for (const Path& named : files_and_folders) {
    const Path given = part_of(named, split);
    for (const Path& file : list_data_files({given})) {
      const bool is_named_image = std::ranges::count(kImageExtensions, extension_of(file)) > 0;
      if (!is_named_image && name_has(file, "idx3")) {
        idx_files.push_back(file);
      } else if (is_named_image || looks_like_image(file)) {
        const Path inside = file.lexically_relative(given);
        images.push_back(file);
        folders.push_back(inside.has_parent_path() ? inside.begin()->string() : "");
      }
    }
  }
  const Path first = part_of(files_and_folders.at(0), split);
  if (idx_files.empty()) return from_files(first.string(), std::move(images), folders);
  require<InputError>(images.empty() && files_and_folders.size() == 1,
                      "the IDX file {} cannot be mixed with other data", idx_files.front().string());
  return open_idx(idx_files, split, first);
}

ImageSet ImageSet::random(int64_t count, int64_t side, uint64_t key) {
  IdxArray noise{{count, side, side}, std::vector<uint8_t>(count * side * side * 3)};
  KeySequence keys{key};
  std::ranges::generate(noise.values, [&] { return static_cast<uint8_t>(keys.next()); });
  ImageSet set = from_array("synthetic", std::move(noise), 3);
  for (int32_t index = 0; index < count; ++index) set.labels.push_back(index % 10);
  number_classes(set);
  return set;
}

void ImageSet::require_labels() const {
  require<InputError>(stray.empty(), "{} has no classes: {} is not in a subfolder that names one", origin,
                      stray);
  require<InputError>(has_labels(), "{} has no classes: an IDX file needs its labels beside it", origin);
}

void ImageSet::relabel(const std::vector<std::string>& names) {
  require_labels();
  std::map<std::string, int32_t> numbers;
  for (int32_t number = 0; number < std::ssize(names); ++number) numbers.emplace(names[number], number);
  const auto is_known = [&](const std::string& name) { return numbers.contains(name); };
  if (classes.size() != names.size() || std::ranges::any_of(classes, is_known) ||
      !std::ranges::all_of(classes, is_numeral)) {
    for (int32_t& label : labels) {
      require<InputError>(is_known(classes[label]), "{} has the class {:?}, which is not one of the {} known",
                          origin, classes[label], names.size());
      label = numbers[classes[label]];
    }
  }
  classes = names;
}

}  // namespace sherd
