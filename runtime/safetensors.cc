#include "runtime/safetensors.h"

#include <algorithm>
#include <bit>

#include "runtime/error.h"
#include "runtime/json.h"

namespace sherd {
namespace {

static_assert(std::endian::native == std::endian::little,
              "files are little-endian, and are read as they are");

constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr const char* kMetadata = "__metadata__";

const DTypeTraits* find_type(std::string_view name) {
  const auto* const found = std::ranges::find(kDTypes, name, &DTypeTraits::safetensors_name);
  return found != kDTypes.end() ? found : nullptr;
}

bool is_pair_of_offsets(const Json& list) {
  return list.is_array() && list.size() == 2 && std::ranges::all_of(list, [](const Json& offset) {
           return offset.is_number_unsigned() && offset.get<uint64_t>() < uint64_t{1} << 60;
         });
}

/// `data` is the part of the file after the header.
SafetensorsReader::Entry parse_entry(Json& fields, Range data, const std::string& where) {
  require<InputError>(
      fields.is_object() && fields["dtype"].is_string() && is_pair_of_offsets(fields["data_offsets"]),
      "{} lacks a valid dtype, shape or data_offsets", where);
  const std::optional<Shape> shape = shape_in(fields["shape"]);
  require<InputError>(shape.has_value(),
                      "{} lacks a valid shape, within the limits of {} dimensions and {} elements", where,
                      Shape::kMaxDims, Shape::kMostStoredElements);
  const Json& offsets = fields["data_offsets"];
  SafetensorsReader::Entry entry{
      .type = fields["dtype"].get<std::string>(),
      .shape = shape.value(),
      .bytes = {data.begin + offsets[0].get<int64_t>(), data.begin + offsets[1].get<int64_t>()}};
  require<InputError>(entry.bytes.size() >= 0 && entry.bytes.end <= data.end,
                      "{} lies outside the file, which may be cut short", where);

  if (const DTypeTraits* const type = find_type(entry.type)) {
    require<InputError>(entry.shape.numel() * type->bytes == entry.bytes.size(),
                        "{} has {} bytes, which is not {} of shape {}", where, entry.bytes.size(), entry.type,
                        entry.shape);
  }
  return entry;
}

}  // namespace

SafetensorsReader::SafetensorsReader(Path path) : file_(std::move(path)) {
  int64_t length = -1;
  if (file_.size() >= kLengthBytes) file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
  require<InputError>(length >= 0 && length <= file_.size() - kLengthBytes,
                      "{} is not a safetensors file, or is cut short", file_.path().string());
  Json header = read_json_object(file_, kLengthBytes, length);
  header.erase(kMetadata);
  for (const auto& [name, fields] : header.items()) {
    const std::string where = fmt::format("{}: tensor {:.200?}", file_.path().string(), name);
    entries_.emplace(name, parse_entry(fields, {kLengthBytes + length, file_.size()}, where));
  }
}

const SafetensorsReader::Entry& SafetensorsReader::entry(const std::string& name) const {
  const auto found = entries_.find(name);
  require<InputError>(found != entries_.end(), "{} has no tensor {:?}", path().string(), name);
  return found->second;
}

DType SafetensorsReader::dtype(const std::string& name) const {
  const Entry& stored = entry(name);
  const DTypeTraits* const type = find_type(stored.type);
  require<InputError>(type != nullptr, "{}: tensor {:?} has the unsupported type {:?}", path().string(), name,
                      stored.type);
  return type->dtype;
}

Tensor SafetensorsReader::read(const std::string& name, Range elements) const {
  const Entry& stored = entry(name);
  require(elements.begin >= 0 && elements.end <= stored.shape.numel(), "tensor {:?} has no elements {} to {}",
          name, elements.begin, elements.end);
  const int64_t first = stored.bytes.begin + elements.begin * size_of(dtype(name));
  return Tensor::from_source(
      [&](std::span<std::byte> piece, int64_t offset) { file_.read(first + offset, piece); },
      {elements.size()}, dtype(name));
}

Tensor SafetensorsReader::read(const std::string& name) const {
  const Shape& shape = entry(name).shape;
  return read(name, {0, shape.numel()}).view(shape);
}

SafetensorsWriter::SafetensorsWriter(const Path& path, const std::vector<Entry>& entries) : file_(path) {
  Json header;
  header[kMetadata]["format"] = "pt";  // Transformers asks for it
  for (const auto& [name, dtype, shape] : entries) {
    require(!header.contains(name), "{}: two tensors are named {:?}", path.string(), name);
    const int64_t begin = missing_bytes_;
    missing_bytes_ += shape.numel() * size_of(dtype);
    header[name] = {{"dtype", traits_of(dtype).safetensors_name},
                    {"shape", std::vector(shape.begin(), shape.end())},
                    {"data_offsets", {begin, missing_bytes_}}};
  }
  std::string text = header.dump();
  const int64_t length = round_up(std::ssize(text), kLengthBytes);  // aligns the data for readers that map it
  text.resize(length, ' ');
  file_.append(std::as_bytes(std::span(&length, 1)));
  file_.append(text);
}

void SafetensorsWriter::append(const Tensor& elements) {
  const auto bytes = elements.host_bytes();
  append(bytes);
}

void SafetensorsWriter::append(std::span<const std::byte> bytes) {
  require(std::ssize(bytes) <= missing_bytes_, "safetensors: more elements than the header declares");
  file_.append(bytes);
  missing_bytes_ -= std::ssize(bytes);
}

void SafetensorsWriter::finish() {
  require(missing_bytes_ == 0, "safetensors: {} bytes that the header declares were not written",
          missing_bytes_);
  file_.sync();
}

}  // namespace sherd
