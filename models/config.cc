#include "models/config.h"

#include <cmath>
#include <limits>

#include "runtime/error.h"
#include "runtime/json.h"

namespace sherd {
namespace {

bool is_whole(const Json& value, int64_t least, int64_t most) {
  if (!value.is_number_integer()) return false;
  const auto number = value.get<double>();  // cannot wrap round
  return number >= static_cast<double>(least) && number <= static_cast<double>(most);
}

}  // namespace

Config::Config(std::shared_ptr<const Json> json, std::string origin, std::string prefix)
    : json_(std::move(json)), origin_(std::move(origin)), prefix_(std::move(prefix)) {}

Config Config::read(const Path& file) {
  return {std::make_shared<Json>(read_json_object(file)), file.string(), ""};
}

Config Config::parse(std::string_view text, std::string origin) {
  auto json = std::make_shared<Json>(parse_json_object(text, origin));
  return {std::move(json), std::move(origin), ""};
}

bool Config::is_empty() const { return json_->empty(); }

bool Config::has(const std::string& key) const { return json_->contains(key) && !json_->at(key).is_null(); }

bool Config::is_null(const std::string& key) const { return json_->contains(key) && !has(key); }

void Config::refuse(const std::string& key, std::string_view reason) const {
  fail<InputError>("{}: \"{}{}\" is {:.200}, but {}", origin_, prefix_, key,
                   has(key) ? json_->at(key).dump() : "not given", reason);
}

template <class T, class IsValid>
T Config::get(const std::string& key, std::optional<T> fallback, std::string_view expected,
              const IsValid& is_valid) const {
  if (!has(key) && fallback) return *fallback;
  if (!has(key) || !is_valid(json_->at(key))) refuse(key, fmt::format("must be {}", expected));
  return json_->at(key).get<T>();
}

int64_t Config::integer(const std::string& key, std::optional<int64_t> fallback, int64_t least,
                        int64_t most) const {
  return get(key, fallback, fmt::format("a whole number from {} to {}", least, most),
             [&](const Json& value) { return is_whole(value, least, most); });
}

std::vector<int64_t> Config::sizes(const std::string& key, std::vector<int64_t> fallback, int64_t least,
                                   int64_t most) const {
  const std::string expected = fmt::format("a list of 1 to 16 whole numbers from {} to {}", least, most);
  return get(key, std::optional(std::move(fallback)), expected, [&](const Json& list) {
    return list.is_array() && !list.empty() && list.size() <= 16 &&
           std::ranges::all_of(list, [&](const Json& value) { return is_whole(value, least, most); });
  });
}

std::vector<float> Config::numbers(const std::string& key, std::vector<float> fallback) const {
  const auto is_float = [](const Json& value) {
    return value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max();
  };
  const size_t count = fallback.size();
  if (has(key) && is_float(json_->at(key))) return std::vector(count, json_->at(key).get<float>());
  return get(key, std::optional(std::move(fallback)), fmt::format("a list of {} finite numbers", count),
             [&](const Json& list) {
               return list.is_array() && list.size() == count && std::ranges::all_of(list, is_float);
             });
}

std::vector<std::string> Config::labels() const {
  const Config by_index = object("id2label");
  std::vector<std::string> names(by_index.json().size());
  for (size_t index = 0; index < names.size(); ++index)
    names[index] = by_index.text(std::to_string(index), std::nullopt);
  return names;
}

Config Config::with_labels(const std::vector<std::string>& names) const {
  auto json = std::make_shared<Json>(*json_);
  for (const char* key : {"id2label", "label2id", "num_labels"}) json->erase(key);
  for (size_t index = 0; index < names.size(); ++index) {
    (*json)["id2label"][std::to_string(index)] = names[index];
    (*json)["label2id"][names[index]] = index;
  }
  return {std::move(json), origin_, prefix_};
}

Config Config::with(const std::string& key, const Json& value) const {
  auto json = std::make_shared<Json>(*json_);
  (*json)[key] = value;
  return {std::move(json), origin_, prefix_};
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  return get(key, fallback, "a positive number",
             [](const Json& value) { return value.is_number() && value > 0; });
}

double Config::rate(const std::string& key, double fallback) const {
  return get<double>(key, fallback, "at least 0 and below 1",
                     [](const Json& value) { return value.is_number() && value >= 0 && value < 1; });
}

bool Config::flag(const std::string& key, bool fallback) const {
  return get<bool>(key, fallback, "true or false", [](const Json& value) { return value.is_boolean(); });
}

std::string Config::text(const std::string& key, std::optional<std::string> fallback) const {
  return get(key, std::move(fallback), "a string", [](const Json& value) { return value.is_string(); });
}

std::vector<std::string> Config::texts(const std::string& key) const {
  return get<std::vector<std::string>>(key, std::nullopt, "a list of strings", [](const Json& list) {
    return list.is_array() && std::ranges::all_of(list, &Json::is_string);
  });
}

std::vector<int32_t> Config::tokens(const std::string& key) const {
  const auto is_token = [](const Json& value) { return is_whole(value, -1, INT32_MAX); };
  if (!has(key)) return {};
  if (is_token(json_->at(key))) return {json_->at(key).get<int32_t>()};
  return get<std::vector<int32_t>>(key, std::nullopt, "a token or a list of tokens", [&](const Json& list) {
    return list.is_array() && std::ranges::all_of(list, is_token);
  });
}

Config Config::object(const std::string& key) const {
  const auto is_object = [](const Json& value) { return value.is_object(); };
  return {std::make_shared<Json>(
              get(key, std::optional<Json>(std::in_place, Json::object()), "an object", is_object)),
          origin_, prefix_ + key + "."};
}

}  // namespace sherd
