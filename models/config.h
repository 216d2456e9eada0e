#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "runtime/file.h"

namespace sherd {

/// A Hugging Face config.json, or an object inside one. A field that is null counts as absent. One of the
/// wrong kind or range is an `InputError` that names the file and the field.
class Config {
 public:
  static constexpr int64_t kLargestSize = int64_t{1} << 24;
  static constexpr int64_t kMostLayers = 4096;

  static Config read(const Path& file);
  /// `origin` stands for the file's name in errors.
  static Config parse(std::string_view text, std::string origin);

  bool is_empty() const;
  bool has(const std::string& key) const;
  /// For the few fields where that differs from leaving them out.
  bool is_null(const std::string& key) const;
  // Without a fallback, the field must be there.
  int64_t integer(const std::string& key, std::optional<int64_t> fallback, int64_t least, int64_t most) const;
  int64_t size(const std::string& key, std::optional<int64_t> fallback) const {
    return integer(key, fallback, 1, kLargestSize);
  }
  /// A list of 1 to 16 whole numbers.
  std::vector<int64_t> sizes(const std::string& key, std::vector<int64_t> fallback, int64_t least,
                             int64_t most) const;
  /// A list of one finite number for each of `fallback`, or a single number for all.
  std::vector<float> numbers(const std::string& key, std::vector<float> fallback) const;
  double positive(const std::string& key, std::optional<double> fallback) const;
  /// At least 0, and below 1.
  double rate(const std::string& key, double fallback) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback) const;
  std::vector<std::string> texts(const std::string& key) const;
  /// The entry that a field names, or an error that lists the choices.
  template <class T>
  T choose(const std::string& key, const std::optional<std::string>& fallback,
           const std::map<std::string, T>& choices) const {
    if (const auto found = choices.find(text(key, fallback)); found != choices.end()) return found->second;
    std::string names;
    for (const auto& [name, choice] : choices) names += (names.empty() ? "" : ", ") + name;
    refuse(key, "only these are supported: " + names);
  }
  /// One token, or a list of them. Empty if absent.
  std::vector<int32_t> tokens(const std::string& key) const;
  /// Empty if absent.
  Config object(const std::string& key) const;

  /// The names in id2label, by index. Empty without it.
  std::vector<std::string> labels() const;
  Config with_labels(const std::vector<std::string>& names) const;

  /// A copy with another value in one field.
  Config with(const std::string& key, const nlohmann::json& value) const;

  /// Throws an error that quotes the field, and ends with `reason`.
  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const;

  const nlohmann::json& json() const { return *json_; }

 private:
  Config(std::shared_ptr<const nlohmann::json> json, std::string origin, std::string prefix);

  template <class T, class IsValid>
  T get(const std::string& key, std::optional<T> fallback, std::string_view expected,
        const IsValid& is_valid) const;

  std::shared_ptr<const nlohmann::json> json_;
  std::string origin_;
  std::string prefix_;
};

}  // namespace sherd
