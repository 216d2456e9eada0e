#include "train/event_file.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>

#include <bit>

#include "runtime/trace.h"

// The file is TFRecords of the protocol buffer `Event`, of which this needs only a few fields.
namespace sherd {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// Field numbers, from TensorBoard's event.proto and summary.proto.
constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;
constexpr int kSummaryValue = 1, kValueTag = 1, kSimpleValue = 2;
constexpr int kSessionStatus = 1, kSessionStarted = 1;

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(int number, WireType type, const std::string& bytes) {
  return varint(number << 3 | type) + (type == kBytes ? varint(bytes.size()) : "") + bytes;
}

std::string with_checksum(const std::string& bytes) {
  constexpr uint32_t kMask = 0xA282EAD8;
  return bytes + bytes_of<uint32_t>(std::rotr(crc32c::Crc32c(bytes), 15) + kMask);
}

std::string record(int64_t step, double time, const std::string& contents) {
  const std::string event =
      field(kWallTime, kFixed64, bytes_of(time)) + field(kStep, kVarint, varint(step)) + contents;
  return with_checksum(bytes_of<uint64_t>(event.size())) + with_checksum(event);
}

}  // namespace

// TensorBoard reads files in the order of their names.
EventFile::EventFile(const Path& folder, int64_t first_step)
    : file_(folder / fmt::format("events.out.tfevents.{:.6f}.sherd", unix_seconds())) {
  file_.append(record(0, unix_seconds(), field(kFileVersion, kBytes, "brain.Event:2")) +
               record(first_step, unix_seconds(),
                      field(kSessionLog, kBytes, field(kSessionStatus, kVarint, varint(kSessionStarted)))));
}

void EventFile::add(int64_t step, double time, const Scores& scalars) {
  std::string summary;
  for (const auto& [name, value] : scalars) {
    summary += field(
        kSummaryValue, kBytes,
        field(kValueTag, kBytes, name) + field(kSimpleValue, kFixed32, bytes_of(static_cast<float>(value))));
  }
  file_.append(record(step, time, field(kSummary, kBytes, summary)));
}

}  // namespace sherd
