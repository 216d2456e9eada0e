#pragma once

#include <optional>

#include "runtime/file.h"
#include "runtime/rank.h"

namespace sherd {

/// A temporary file that the ranks of a host share. It has no name, so it is gone however the job ends.
class Spool {
 public:
  /// Collective.
  Spool(Rank& rank, Path folder);

  /// All ranks append the same bytes, and one on each host writes them. After the next collective, all can
  /// read them.
  void append(std::span<const std::byte> bytes);

  int64_t size() const { return size_; }
  /// It keeps the contents alive.
  const InputFile& file() const { return reader_; }

 private:
  /// Opens the writer too, on the rank that is to have it.
  InputFile create(Rank& rank);

  Path folder_;
  std::optional<OutputFile> writer_;
  InputFile reader_;
  int64_t size_ = 0;
};

/// $TMPDIR, or else /tmp.
Path temporary_folder();

}  // namespace sherd
