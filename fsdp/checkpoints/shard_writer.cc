#include "fsdp/checkpoints/shard_writer.h"

#include <utility>

#include "runtime/safetensors.h"

namespace sherd {

void ShardWriter::add(const std::string& name, const Shape& shape, Range elements, const Tensor& part) {
  std::span<const std::byte> bytes;
  if (!elements.empty()) {
    bytes = tensors_.emplace_back(part.host_bytes());
    reads_in_place_ |= bytes.data() == part.data();  // from a GPU they are a copy
  }
  add(name, {part.dtype(), shape}, elements, bytes);
}

void ShardWriter::add_text(const std::string& name, std::string text) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(texts_.emplace_back(std::move(text))));
  add(name, {uint8, {std::ssize(bytes)}}, {0, std::ssize(bytes)}, bytes);
}

void ShardWriter::add(const std::string& name, Manifest::Entry entry, Range elements,
                      std::span<const std::byte> bytes) {
  if (!elements.empty()) {
    entry.parts.push_back({shard_, elements});
    contents_[name] = bytes;
  }
  // The first rank lists every tensor, and the others only add their parts.
  if (shard_ == 0 || !elements.empty()) entries_[name] = std::move(entry);
}

std::shared_future<void> ShardWriter::start(const Path& folder) {
  std::promise<void> copied;
  std::shared_future<void> result = copied.get_future();
  if (!reads_in_place_) std::exchange(copied, {}).set_value();
  task_ = std::async(std::launch::async, &ShardWriter::write, this, folder / Manifest::file_name_of(shard_),
                     std::move(copied));
  return result;
}

// A failure destroys `copied`, which also ends the wait for it.
void ShardWriter::write(const Path& file, std::promise<void> copied) {
  if (contents_.empty()) return;
  std::vector<SafetensorsWriter::Entry> header;
  for (const auto& [name, bytes] : contents_) {
    const Manifest::Entry& entry = entries_[name];
    const Range elements = entry.parts.front().elements;
    header.push_back({Manifest::key_of(name, elements), entry.dtype, {elements.size()}});
  }
  SafetensorsWriter writer(file, header);
  for (auto [name, bytes] : contents_) {
    while (!bytes.empty()) {
      const auto block = bytes.first(std::min(std::ssize(bytes), Manifest::kBlockBytes));
      entries_[name].parts.front().checksums.push_back(Manifest::checksum_of(block));
      writer.append(block);
      bytes = bytes.subspan(block.size());
    }
  }
  copied.set_value();
  writer.finish();
}

std::map<std::string, Manifest::Entry> ShardWriter::finish() {
  task_.get();
  return std::move(entries_);
}

}  // namespace sherd
