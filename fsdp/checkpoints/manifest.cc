#include "fsdp/checkpoints/manifest.h"

#include <crc32c/crc32c.h>

#include "fsdp/loss_scale.h"
#include "runtime/json.h"

namespace sherd {
namespace {

/// The same in every version, so that damage is never mistaken for a later format.
std::string first_line_for(std::string_view rest) {
  return fmt::format("{{\"crc32c\": \"{:08x}\",\n", Manifest::checksum_of(std::as_bytes(std::span(rest))));
}

Json to_json(const Manifest::Entry& entry) {
  Json parts = Json::array();
  for (const auto& [shard, elements, checksums] : entry.parts) {
    parts.push_back(
        {{"shard", shard}, {"begin", elements.begin}, {"end", elements.end}, {"crc32c", checksums}});
  }
  return {{"dtype", traits_of(entry.dtype).name},
          {"shape", std::vector(entry.shape.begin(), entry.shape.end())},
          {"parts", parts}};
}

int64_t whole_number(const Json& value) { return static_cast<int64_t>(value.get_ref<const uint64_t&>()); }

Json parse_within_limits(std::string_view text, const std::string& origin) try {
  return parse_json_object(text, origin, {.bytes = Manifest::kMostBytes, .values = int64_t{1} << 26});
} catch (const InputError& error) {
  throw DamagedCheckpoint(error.what());
}

/// A checksum shows only that a manifest is as it was written, so what readers rely on is checked too.
Manifest::Entry parse_entry(const Json& json, const std::string& where) {
  const std::optional<Shape> shape = shape_in(json.at("shape"));
  require<DamagedCheckpoint>(shape.has_value(), "{} has no valid shape", where);
  Manifest::Entry entry{json.at("dtype") == traits_of(uint8).name ? uint8 : fp32, shape.value()};
  int64_t end = 0;
  for (const Json& fields : json.at("parts")) {
    const Range elements{whole_number(fields.at("begin")), whole_number(fields.at("end"))};
    require<DamagedCheckpoint>(
        end <= elements.begin && elements.begin <= elements.end && elements.end <= entry.shape.numel(),
        "{} has parts that overlap, or lie outside it", where);
    end = elements.end;
    Manifest::Part& part =
        entry.parts.emplace_back(static_cast<int>(whole_number(fields.at("shard"))), elements);
    for (const Json& checksum : fields.at("crc32c")) part.checksums.push_back(whole_number(checksum));
  }
  return entry;
}

}  // namespace

std::string Manifest::file_name_of(int shard) { return fmt::format("shard-{:05}.safetensors", shard); }

std::string Manifest::key_of(const std::string& name, Range elements) {
  return fmt::format("{}[{}:{}]", name, elements.begin, elements.end);
}

uint32_t Manifest::checksum_of(std::span<const std::byte> bytes) {
  return crc32c::Crc32c(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

std::string Manifest::text() const {
  std::string rest = fmt::format(
      "\"version\": {},\n\"step\": {},\n\"draws\": {},\n\"loss_scale\": {},\n\"updates\": {},\n\"tensors\": "
      "{{",
      kVersion, step, Json(draws).dump(), Json(loss_scale).dump(), Json(updates).dump());
  std::string_view comma;
  for (const auto& [name, entry] : tensors) {
    rest += fmt::format("{}\n{}: {}", std::exchange(comma, ","), Json(name).dump(), to_json(entry).dump());
  }
  rest += "\n}}\n";
  return first_line_for(rest) + rest;
}

Manifest Manifest::parse(std::string_view text, const std::string& origin) try {
  require<DamagedCheckpoint>(text.starts_with(first_line_for(text.substr(text.find('\n') + 1))),
                             "{} does not match its checksum", origin);
  const Json json = parse_within_limits(text, origin);
  const auto version = whole_number(json.at("version"));
  require<InputError>(version <= kVersion, "{} has format version {}, which needs a later release of sherd",
                      origin, version);
  Manifest manifest{.step = whole_number(json.at("step"))};
  for (const Json& drawn : json.at("draws")) manifest.draws.push_back(whole_number(drawn));
  json.at("loss_scale").get_to(manifest.loss_scale);
  for (const auto& [name, count] : json.at("updates").items()) manifest.updates[name] = whole_number(count);
  require<DamagedCheckpoint>(manifest.step >= 0 && !manifest.draws.empty() &&
                                 (manifest.loss_scale.empty() || LossScale::is_state(manifest.loss_scale)),
                             "{} has no valid step, draws or loss_scale", origin);
  for (const auto& [name, entry] : json.at("tensors").items())
    manifest.tensors[name] = parse_entry(entry, fmt::format("{}: {:.200}", origin, name));
  return manifest;
} catch (const Json::exception& error) {
  fail<DamagedCheckpoint>("{} is not a checkpoint's manifest: {}", origin, reason_of(error));
}

void Manifest::merge(const Manifest& next) {
  draws.insert(draws.end(), next.draws.begin(), next.draws.end());
  for (const auto& [name, entry] : next.tensors) {
    std::vector<Part>& parts = tensors.at(name).parts;
    parts.insert(parts.end(), entry.parts.begin(), entry.parts.end());
  }
}

}  // namespace sherd
