#include "train/tokens.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "runtime/error.h"
#include "train/run_ahead.h"

namespace sherd {
namespace {

/// Each block is hashed by itself. Runs store the result, so this cannot change.
constexpr int64_t kHashedTokens = int64_t{1} << 16;

/// Calls `visit` with a zero of the unsigned type that has so many bytes.
template <class Visit>
void with_token_type(int64_t token_bytes, const Visit& visit) {
  switch (token_bytes) {
    case 1: visit(uint8_t{}); break;
    case 2: visit(uint16_t{}); break;
    default: visit(uint32_t{});
  }
}

}  // namespace

Tokens Tokens::from_values(std::vector<int32_t> values, std::string origin) {
  const auto kept = std::make_shared<const std::vector<int32_t>>(std::move(values));
  Tokens tokens;
  tokens.append(std::move(origin), sizeof(int32_t), std::ssize(*kept),
                [kept](int64_t offset, std::span<std::byte> bytes) {
                  std::ranges::copy(std::as_bytes(std::span(*kept)).subspan(offset, bytes.size()),
                                    bytes.begin());
                });
  return tokens;
}

Tokens Tokens::random(int64_t count, int64_t vocab_size, uint64_t key) {
  std::vector<int32_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int32_t>(derive_key(key, i) % vocab_size);
  return from_values(std::move(values), "synthetic data");
}

void Tokens::append(std::string origin, int64_t token_bytes, int64_t count, Reader read) {
  if (count > 0)
    segments_.push_back({std::move(origin), token_bytes, {size(), size() + count}, std::move(read)});
}

std::vector<Tokens::Segment>::const_iterator Tokens::segment_at(int64_t position) const {
  return std::ranges::upper_bound(segments_, position, {}, [](const Segment& s) { return s.tokens.end; });
}

void Tokens::read(int64_t first, std::span<int32_t> tokens) const {
  const Range wanted{first, first + std::ssize(tokens)};
  require(wanted.begin >= 0 && wanted.end <= size(), "tokens {} to {} are outside the data", wanted.begin,
          wanted.end);
  for (auto segment = segment_at(first); !tokens.empty(); ++segment) {
    const Range part = segment->tokens.overlap(wanted).shifted(-segment->tokens.begin);
    with_token_type(segment->token_bytes, [&]<class T>(T /*zero*/) {
      std::vector<T> stored(part.size());
      segment->read(part.begin * segment->token_bytes, std::as_writable_bytes(std::span(stored)));
      std::ranges::copy(stored, tokens.begin());
    });
    tokens = tokens.subspan(part.size());
  }
}

void Tokens::check_vocabulary(int64_t first, std::span<const int32_t> tokens, int64_t vocab_size) const {
  uint32_t largest = 0;  // a search with no early exit vectorises
  for (const uint32_t token : tokens) largest = std::max(largest, token);
  if (std::cmp_less(largest, vocab_size)) return;
  const auto wrong =
      std::ranges::find_if(tokens, [&](int32_t token) { return token < 0 || token >= vocab_size; });
  const int64_t position = first + (wrong - tokens.begin());
  const Segment& segment = *segment_at(position);
  fail<InputError>("{}: token {} at position {} is outside the model's vocabulary of {}", segment.origin,
                   static_cast<uint32_t>(*wrong), position - segment.tokens.begin, vocab_size);
}

uint64_t Tokens::check_and_hash(Rank& rank, int64_t vocab_size) const {
  std::atomic<uint64_t> sum = 0;
  const Range mine = Range{0, ceil_div(size(), kHashedTokens)}.part(rank.index(), rank.world_size());
  share_among_threads(mine, rank.threads(), [&](Range blocks) {
    std::vector<int32_t> tokens;
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const int64_t first = block * kHashedTokens;
      tokens.resize(std::min(kHashedTokens, size() - first));
      read(first, tokens);
      check_vocabulary(first, tokens, vocab_size);
      sum += XXH3_64bits_withSeed(tokens.data(), std::span(tokens).size_bytes(), block);
    }
  });
  const std::vector<uint64_t> sums =
      rank.communicator().gather_values(fmt::format("{} tokens", size()), std::vector{sum.load()});
  return std::accumulate(sums.begin(), sums.end(), uint64_t{0});
}

int64_t token_bytes_for(int64_t vocab_size) {
  if (vocab_size <= 1 << 8) return 1;
  return vocab_size <= 1 << 16 ? 2 : 4;
}

void pack_tokens(std::span<const int32_t> tokens, int64_t token_bytes, std::vector<std::byte>& bytes) {
  const size_t first = bytes.size();
  bytes.resize(first + tokens.size() * token_bytes);
  with_token_type(token_bytes, [&]<class T>(T /*zero*/) {
    std::ranges::copy(tokens, reinterpret_cast<T*>(bytes.data() + first));
  });
}

}  // namespace sherd
