#include "fsdp/checkpoints/reader.h"

#include "kernels/algebra.h"

namespace sherd {
namespace {

/// Well below the usual limit on open files.
constexpr size_t kMostOpenShards = 256;

std::string read_manifest(const Path& path) try {
  return InputFile(path).read_all(Manifest::kMostBytes);
} catch (const InputError& error) {
  throw DamagedCheckpoint(error.what());
}

}  // namespace

CheckpointReader::CheckpointReader(Path folder) : folder_(std::move(folder)) {
  const Path file = folder_ / Manifest::kFileName;
  manifest_ = Manifest::parse(read_manifest(file), file.string());
}

Notes CheckpointReader::notes() {
  Notes all;
  int64_t room = Manifest::kMostBytes;
  for (const auto& [name, entry] : manifest_.tensors) {
    if (!name.starts_with(Manifest::kNote)) continue;
    room -= entry.shape.numel() * size_of(entry.dtype);
    require<DamagedCheckpoint>(room >= 0, "{} has more than the limit of {} bytes of notes", folder_.string(),
                               Manifest::kMostBytes);
    std::string& text = all[name.substr(name.find('/') + 1)];
    stream(name, {0, entry.shape.numel()}, [&](std::span<const std::byte> bytes, int64_t /*first*/) {
      text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    });
  }
  return all;
}

Tensor CheckpointReader::weights(const std::string& path, Range elements) {
  const Tensor result = Tensor::empty({elements.size()}, fp32);
  read(Manifest::kModel + path, elements, result);
  return result;
}

void CheckpointReader::read(const std::string& name, Range elements, const Tensor& destination) {
  stream(name, elements, [&](std::span<const std::byte> bytes, int64_t first) {
    require<DamagedCheckpoint>(manifest_.tensors.at(name).dtype == fp32, "{}: {} is not fp32",
                               folder_.string(), name);
    const int64_t count = std::ssize(bytes) / size_of(fp32);
    kernels::deposit(Tensor::from_bytes(bytes, {count}, fp32),
                     {destination.slice(0, Range{0, count}.shifted(first - elements.begin))});
    Rank::current().stream().synchronize();  // or blocks would pile up behind a busy device
  });
}

void CheckpointReader::stream(const std::string& name, Range elements, const Receiver& receive) {
  const auto found = manifest_.tensors.find(name);
  require<InputError>(found != manifest_.tensors.end(), "{} has no tensor {}", folder_.string(), name);
  const int64_t element_bytes = size_of(found->second.dtype),
                per_block = Manifest::kBlockBytes / element_bytes;
  int64_t at = elements.begin;
  for (const Manifest::Part& part : found->second.parts) {
    const int64_t end = std::min(elements.end, part.elements.end);
    while (part.elements.begin <= at && at < end) {
      const int64_t index = (at - part.elements.begin) / per_block,
                    skipped = (at - part.elements.begin) % per_block;
      const int64_t count = std::min(per_block - skipped, end - at);
      load_block(name, part, index);
      receive(std::span(block_).subspan(skipped * element_bytes, count * element_bytes), at);
      at += count;
    }
  }
  require<InputError>(at == elements.end, "{}: {} has no element {}", folder_.string(), name, at);
}

void CheckpointReader::load_block(const std::string& name, const Manifest::Part& part, int64_t index) try {
  if (block_at_ == std::pair(&part, index)) return;
  block_at_ = {};
  const InputFile& shard = open_shard(part.shard);
  const std::string key = Manifest::key_of(name, part.elements);
  const std::map<std::string, int64_t>& starts = starts_[part.shard];
  require<InputError>(starts.contains(key), "{} lacks {}", shard.path().string(), key);
  const int64_t offset = index * Manifest::kBlockBytes;
  const int64_t part_bytes = part.elements.size() * size_of(manifest_.tensors.at(name).dtype);
  block_.resize(std::min(Manifest::kBlockBytes, part_bytes - offset));
  shard.read(starts.at(key) + offset, block_);
  require<InputError>(
      index < std::ssize(part.checksums) && Manifest::checksum_of(block_) == part.checksums[index],
      "{}: {} does not match its checksum", shard.path().string(), key);
  block_at_ = {&part, index};
} catch (const InputError& error) {
  throw DamagedCheckpoint(error.what());
}

const InputFile& CheckpointReader::open_shard(int shard) {
  if (const auto found = shards_.find(shard); found != shards_.end()) return found->second;
  if (shards_.size() == kMostOpenShards) shards_.clear();
  const Path path = folder_ / Manifest::file_name_of(shard);
  if (!starts_.contains(shard)) {
    const SafetensorsReader header(path);
    for (const auto& [key, entry] : header.entries()) starts_[shard][key] = entry.bytes.begin;
  }
  return shards_.emplace(shard, path).first->second;
}

}  // namespace sherd
