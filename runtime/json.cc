#include "runtime/json.h"

#include "runtime/error.h"

namespace sherd {
namespace {

void check_size(int64_t bytes, const std::string& origin, const JsonLimits& limits) {
  require<InputError>(bytes <= limits.bytes, "{} has {} bytes of JSON, and the limit is {}", origin, bytes,
                      limits.bytes);
}

/// The parser could report these to a callback, but then takes quadratic time over a list of objects.
void check_structure(std::string_view text, const std::string& origin, const JsonLimits& limits) {
  int64_t depth = 0, values = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
      case '\\': ++at; break;
      case '"': is_in_string = !is_in_string; break;
      case '[':
      case '{': depth += is_in_string ? 0 : 1; [[fallthrough]];
      case ',': values += is_in_string ? 0 : 1; break;
      case ']':
      case '}': depth -= is_in_string ? 0 : 1; break;
      default: continue;
    }
    require<InputError>(depth <= JsonLimits::kLevels, "{} nests deeper than the limit of {} levels", origin,
                        int{JsonLimits::kLevels});
    require<InputError>(values <= limits.values, "{} has more than the limit of {} values", origin,
                        limits.values);
  }
}

}  // namespace

std::string reason_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(message.find("] ") + 2, 300));
}

Json parse_json_object(std::string_view text, const std::string& origin, const JsonLimits& limits) {
  check_size(std::ssize(text), origin, limits);
  check_structure(text, origin, limits);
  try {
    Json json = Json::parse(text);
    require<InputError>(json.is_object(), "{} holds a JSON {}, not an object", origin, json.type_name());
    return json;
  } catch (const Json::exception& error) {
    std::string reason = reason_of(error);
    // The origin of a single line may well give its number in a file.
    constexpr std::string_view kFirstLine = "line 1, ";
    if (const size_t at = reason.find(kFirstLine);
        at != std::string::npos && text.find('\n') == std::string_view::npos) {
      reason.erase(at, kFirstLine.size());
    }
    fail<InputError>("{} is not valid JSON: {}", origin, reason);
  }
}

Json read_json_object(const InputFile& file, int64_t offset, int64_t count) {
  const std::string name = file.path().string();
  check_size(count, name, {});
  return parse_json_object(file.read_text(offset, count), name);
}

std::optional<Shape> shape_in(const Json& list) {
  if (!list.is_array() || list.size() > Shape::kMaxDims) return std::nullopt;
  Shape shape;
  for (const Json& size : list) {
    if (!size.is_number_unsigned()) return std::nullopt;
    shape.push_back(size.get<int64_t>());
  }
  return is_within(shape, Shape::kMostStoredElements) ? std::optional(shape) : std::nullopt;
}

Json read_json_object(const Path& path) {
  const InputFile file(path);
  return read_json_object(file, 0, file.size());
}

}  // namespace sherd
