#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/arithmetic.h"
#include "runtime/dtype.h"
#include "runtime/error.h"
#include "runtime/shape.h"

// The format of a checkpoint, which docs/checkpoints.md describes. Every later release must read what this
// one writes.
namespace sherd {

/// A checkpoint's files are missing, unreadable, or not what was written.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// The index of a checkpoint, and all of its state that is not a tensor.
struct Manifest {
  static constexpr int64_t kVersion = 1;
  static constexpr const char* kFileName = "manifest.json";
  /// Of its text, and of all notes together.
  static constexpr int64_t kMostBytes = int64_t{1} << 30;
  /// What the names of tensors begin with.
  static constexpr const char *kModel = "model/", *kOptimizer = "optimizer/", *kNote = "note/";
  /// A part has a checksum for each block of this size, so that any range of it can be read by itself.
  static constexpr int64_t kBlockBytes = int64_t{1} << 20;

  /// Some elements of a flattened tensor, and the rank that wrote them.
  struct Part {
    int shard = 0;
    Range elements;
    std::vector<uint32_t> checksums;
  };

  struct Entry {
    DType dtype = fp32;
    Shape shape;
    /// In order. Together they are the whole tensor.
    std::vector<Part> parts;
  };

  static std::string file_name_of(int shard);
  /// What a part is called in its shard's file.
  static std::string key_of(const std::string& name, Range elements);
  static uint32_t checksum_of(std::span<const std::byte> bytes);

  /// Throws `DamagedCheckpoint` unless the text is whole, and another `InputError` if its version is too new.
  static Manifest parse(std::string_view text, const std::string& origin);
  std::string text() const;
  /// Adds what the next rank wrote.
  void merge(const Manifest& next);

  int64_t step = 0;
  std::map<std::string, Entry> tensors;
  /// How often each trainable parameter has been updated.
  std::map<std::string, int64_t> updates;
  /// `LossScale::state`, or nothing without fp16.
  std::vector<float> loss_scale;
  /// How many random keys each rank has drawn.
  std::vector<uint64_t> draws;
};

}  // namespace sherd
