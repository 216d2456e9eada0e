#include "tokenizer/word_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tokenizer/unicode.h"

namespace sherd {
namespace {

constexpr size_t kKeyBytes = 24;

/// From `kKeyBytes - size` on, it has ones for `size` bytes.
constexpr auto kMasks = [] {
  std::array<char, 2 * kKeyBytes> masks{};
  std::fill_n(masks.begin(), kKeyBytes, '\xFF');
  return masks;
}();

/// Comparing the arrays would call memcmp.
bool is_same(const auto& a, const auto& b) { return ((a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2])) == 0; }

}  // namespace

WordCache::WordCache(const Bpe& bpe) : bpe_(bpe), table_(std::make_unique_for_overwrite<Table>()) {
  madvise(table_.get(), sizeof(Table), MADV_HUGEPAGE);
  table_->entries.fill({});
}

inline WordCache::Key WordCache::key_of(std::string_view word, size_t readable) {
  static_assert(sizeof(Key) == kKeyBytes);
  const size_t size = std::min(word.size(), kKeyBytes);
  std::array<char, kKeyBytes> padded{};
  const char* bytes = word.begin();
  if (readable < kKeyBytes) bytes = static_cast<const char*>(std::memcpy(padded.data(), bytes, size));
  const auto part = [&](size_t at) {
    return eight_bytes(bytes + at) & eight_bytes(&kMasks[kKeyBytes - size + at]);
  };
  // A word that is too long has a key that no entry is given.
  return {part(0), part(8), part(16) << 8 >> 8 | uint64_t{size} << 56};
}

int32_t* WordCache::encode_rarer(std::string_view word, const Key& key, size_t place, int32_t* end) {
  // An entry that is pushed out moves next door, so two words with one hash do not keep evicting each other.
  Entry &entry = table_->entries[place], &neighbour = table_->entries[place ^ 1];
  if (is_same(neighbour.key, key)) return std::copy_n(neighbour.tokens.begin(), neighbour.count, end);
  const std::span<const int32_t> made = bpe_.encode(word, scratch_);
  if (word.size() < kKeyBytes && made.size() <= entry.tokens.size()) {
    if (entry.count > 0) neighbour = entry;
    entry.key = key;
    entry.count = made.size();
    std::ranges::copy(made, entry.tokens.begin());
  }
  return std::ranges::copy(made, end).out;
}

void WordCache::encode(const Words& words, TokenIds& tokens) {
  // All entries are asked for first, so that the waits for memory overlap.
  for (size_t index = 0; const std::string_view word : words.parts) {
    const Key key = key_of(word, words.text.end() - word.begin());
    const size_t place =
        ((key[0] * kHashSpread ^ key[1]) * kHashSpread ^ key[2]) * kHashSpread >> (64 - kIndexBits);
    __builtin_prefetch(&table_->entries[place]);
    keys_[index++] = {key, place};
  }
  // No word has more tokens than bytes.
  const size_t room = words.parts.back().end() - words.parts.front().begin() + sizeof(Entry);
  if (buffer_.size() < room) buffer_.resize(room);
  int32_t* end = buffer_.data();
  for (size_t index = 0; index < words.parts.size(); ++index) {
    const auto& [key, place] = keys_[index];
    if (const Entry& entry = table_->entries[place]; is_same(entry.key, key)) {
      std::memcpy(end, entry.tokens.data(), sizeof entry.tokens);  // a fixed size needs no branch
      end += entry.count;
    } else {
      end = encode_rarer(words.parts[index], key, place, end);
    }
  }
  tokens.insert(tokens.end(), buffer_.data(), end);
}

}  // namespace sherd
