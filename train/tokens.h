#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/rank.h"

namespace sherd {

/// One long run of tokens, in any number of segments. They are read as they are needed, so there may be more
/// than memory holds.
class Tokens {
 public:
  /// Fills a buffer from a byte offset. Several threads may call it at once.
  using Reader = std::function<void(int64_t offset, std::span<std::byte>)>;

  static Tokens from_values(std::vector<int32_t> values, std::string origin);
  static Tokens random(int64_t count, int64_t vocab_size, uint64_t key);

  /// Adds `count` unsigned numbers of 1, 2 or 4 bytes each. `origin` names them in errors.
  void append(std::string origin, int64_t token_bytes, int64_t count, Reader read);

  int64_t size() const { return segments_.empty() ? 0 : segments_.back().tokens.end; }
  void read(int64_t first, std::span<int32_t> tokens) const;

  /// Reads all tokens, each rank a share, and throws an `InputError` at one that is not below `vocab_size`.
  /// Returns their hash, which does not depend on how they are stored or on the ranks. Collective.
  uint64_t check_and_hash(Rank& rank, int64_t vocab_size) const;

 private:
  struct Segment {
    std::string origin;
    int64_t token_bytes;
    Range tokens;
    Reader read;
  };

  std::vector<Segment>::const_iterator segment_at(int64_t position) const;
  void check_vocabulary(int64_t first, std::span<const int32_t> tokens, int64_t vocab_size) const;

  std::vector<Segment> segments_;
};

/// The fewest bytes that hold any token of a vocabulary: 1, 2 or 4.
int64_t token_bytes_for(int64_t vocab_size);
/// Appends the tokens to `bytes`, as numbers of that size.
void pack_tokens(std::span<const int32_t> tokens, int64_t token_bytes, std::vector<std::byte>& bytes);

}  // namespace sherd
