#include "models/hub_cache.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <iomanip>

#include "models/hugging_face.h"

namespace sherd {
namespace {

/// In huggingface_hub's order.
Path cache_folder() {
  constexpr std::array<std::pair<const char*, const char*>, 5> kPlaces{{{"HF_HUB_CACHE", ""},
                                                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                                                        {"HF_HOME", "hub"},
                                                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                                                        {"HOME", ".cache/huggingface/hub"}}};
  const auto value_of = [](const char* variable) {
    const char* const value = std::getenv(variable);
    return std::string(value != nullptr ? value : "");
  };
  for (const auto& [variable, below] : kPlaces) {
    const std::string value = value_of(variable);
    if (!value.empty())
      return Path(value.starts_with("~/") ? value_of("HOME") + value.substr(1) : value) / below;
  }
  return {};
}

/// Only characters that mean nothing to a shell, since names go into a command.
bool is_word(std::string_view text) {
  return !text.empty() && std::isalnum(static_cast<unsigned char>(text.front())) != 0 &&
         std::ranges::all_of(
             text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; });
}

/// Empty if nothing is missing.
std::string first_missing(const Path& folder, HubNeed need) {
  const auto lacks = [&](const std::string& file) { return !std::filesystem::exists(folder / file); };
  if (need == HubNeed::tokenizer) return lacks("tokenizer.json") ? "tokenizer.json" : "";
  if (lacks("config.json")) return "config.json";
  if (lacks(kWeightsFile) && lacks(kIndexFile)) return kWeightsFile;
  const std::set<std::string> files = weight_files(folder);
  const auto missing = std::ranges::find_if(files, lacks);
  return missing != files.end() ? *missing : "";
}

}  // namespace

bool is_hub_name(const std::string& text) {
  const size_t slash = text.find('/');
  return is_word(text.substr(0, slash)) && is_word(text.substr(slash + 1)) && !text.ends_with(".json") &&
         !text.ends_with(".safetensors") && !is_taken(text);
}

Path find_in_hub_cache(const std::string& name, HubNeed need) {
  std::string entry = "models--" + name;
  if (const size_t slash = entry.find('/'); slash != std::string::npos) entry.replace(slash, 1, "--");
  const Path cache = cache_folder();
  const std::string command = fmt::format(
      "hf download {} --include '*.json' --include '*.jinja' --include merges.txt "
      "--include tokenizer.model{}",
      name, need == HubNeed::model ? " --include 'model*.safetensors'" : "");

  std::string commit;
  std::ifstream(cache / entry / "refs/main") >> std::setw(255) >> commit;
  require<InputError>(is_word(commit),
                      "{} is not a file or a folder, and is not in the Hugging Face cache, {}. If it is a "
                      "model's name, download it with:\n  {}",
                      name, cache.string(), command);
  Path folder = cache / entry / "snapshots" / commit;
  const std::string missing = first_missing(folder, need);
  require<InputError>(missing.empty(), "the cached {}, in {}, has no {}. Download it with:\n  {}", name,
                      folder.string(), missing, command);
  return folder;
}

}  // namespace sherd
