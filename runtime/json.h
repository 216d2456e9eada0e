#pragma once

#include <nlohmann/json.hpp>

#include <optional>

#include "runtime/file.h"
#include "runtime/shape.h"

// These take one JSON object within the limits. Anything else is an `InputError` that names its origin.
namespace sherd {

using Json = nlohmann::json;

struct JsonLimits {
  static constexpr int kLevels = 64;

  int64_t bytes = int64_t{100} << 20;
  /// Once parsed, a value takes far more memory than its text may.
  int64_t values = int64_t{1} << 23;
};

Json parse_json_object(std::string_view text, const std::string& origin, const JsonLimits& limits = {});
Json read_json_object(const InputFile& file, int64_t offset, int64_t count);
Json read_json_object(const Path& path);

/// Nothing unless it is a list of sizes that a stored tensor can have.
std::optional<Shape> shape_in(const Json& list);

/// What went wrong, without the library's own code.
std::string reason_of(const Json::exception& error);

}  // namespace sherd
