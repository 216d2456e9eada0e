#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/file.h"
#include "runtime/tensor.h"

namespace sherd {

/// Reads any range of any tensor in a safetensors file, without reading the rest.
class SafetensorsReader {
 public:
  struct Entry {
    /// As the file spells it. A type that sherd lacks is an error only when its tensor is read.
    std::string type;
    Shape shape;
    Range bytes;
  };

  explicit SafetensorsReader(Path path);

  const Path& path() const { return file_.path(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  DType dtype(const std::string& name) const;
  /// Some elements of a tensor, flat and in the stored dtype.
  Tensor read(const std::string& name, Range elements) const;
  Tensor read(const std::string& name) const;

 private:
  const Entry& entry(const std::string& name) const;

  InputFile file_;
  std::map<std::string, Entry> entries_;
};

/// Writes a safetensors file a piece at a time, so that no tensor has to be whole in memory.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    DType dtype;
    Shape shape;
  };

  SafetensorsWriter(const Path& path, const std::vector<Entry>& entries);

  /// Adds the next elements, in the order of the entries.
  void append(const Tensor& elements);
  void append(std::span<const std::byte> bytes);
  /// Checks that all elements have come, and waits until they are on disk.
  void finish();

 private:
  OutputFile file_;
  int64_t missing_bytes_ = 0;
};

}  // namespace sherd
