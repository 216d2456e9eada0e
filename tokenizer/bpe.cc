#include "tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <queue>

#include "runtime/error.h"

namespace sherd {
namespace {

constexpr int32_t kNone = -1;
constexpr int kLongestShortWord = 64;
/// Above all ranks, and yet leaves room for a short word's positions in 31 bits.
constexpr uint32_t kNoMerge = INT32_MAX / kLongestShortWord;
constexpr int kFilterBits = 20;

uint64_t pack(uint32_t first, uint32_t second) { return uint64_t{first} << 32 | second; }
uint64_t pair_key(int32_t left, int32_t right) { return pack(left, right) + 1; }
size_t filter_index(uint64_t key) { return key * kHashSpread >> (64 - kFilterBits); }

}  // namespace

Bpe::Bpe(Model model)
    : model_(std::move(model)),
      whole_words_(model_.prefers_whole_words ? model_.tokens.size() : 0),
      ranks_(model_.merges.size()),
      may_merge_(size_t{1} << kFilterBits) {
  require<InputError>(model_.merges.size() < kNoMerge, "BPE with {} merges is not supported",
                      model_.merges.size());
  byte_tokens_.fill(model_.unknown);
  for (int32_t id = 0; id < std::ssize(model_.tokens); ++id) {
    const std::string& bytes = model_.tokens[id];
    if (model_.prefers_whole_words && !bytes.empty()) whole_words_[bytes] = id;
    if (bytes.size() == 1) byte_tokens_[static_cast<uint8_t>(bytes[0])] = id;
  }
  for (uint32_t rank = 0; rank < model_.merges.size(); ++rank) {
    const uint64_t key = pair_key(model_.merges[rank].left, model_.merges[rank].right);
    ranks_[key] = rank;
    may_merge_[filter_index(key)] = true;
  }
  for (const std::optional<int32_t> left : byte_tokens_) {
    for (const std::optional<int32_t> right : byte_tokens_)
      byte_pair_ranks_.push_back(left && right ? rank_of(*left, *right) : kNoMerge);
  }
}

inline uint32_t Bpe::rank_of(int32_t left, int32_t right) const {
  const uint64_t key = pair_key(left, right);
  const uint32_t* const rank = may_merge_[filter_index(key)] ? ranks_.find(key) : nullptr;
  return rank != nullptr ? *rank : kNoMerge;
}

std::span<const int32_t> Bpe::encode(std::string_view word, Scratch& scratch) const {
  if (const int32_t* const whole = model_.prefers_whole_words ? whole_words_.find(word) : nullptr)
    return {whole, 1};
  if (word.size() >= INT32_MAX) fail<InputError>("a word of {} bytes is too long to tokenize", word.size());
  auto& [tokens, ranks] = scratch;
  tokens.clear();
  ranks.clear();
  for (uint8_t previous = 0; const uint8_t byte : word) {
    const std::optional<int32_t> token = byte_tokens_[byte];
    if (!token) continue;
    if (!tokens.empty()) ranks.push_back(byte_pair_ranks_[previous << 8 | byte]);
    tokens.push_back(*token);
    previous = byte;
  }
  if (std::ranges::count(ranks, kNoMerge) == std::ssize(ranks)) return tokens;
  ranks.push_back(kNoMerge);
  tokens.size() <= kLongestShortWord ? merge_short(scratch) : merge_long(scratch);
  return tokens;
}

void Bpe::merge_short(Scratch& scratch) const {
  auto& [tokens, ranks] = scratch;
  const int size = static_cast<int>(tokens.size());
  const auto order_of = [](uint32_t rank, int at) {  // by rank, and then from the left
    return static_cast<int32_t>(rank * kLongestShortWord + at);
  };
  std::array<int32_t, kLongestShortWord> orders;  // NOLINT(*-member-init)
  orders.fill(order_of(kNoMerge, 0));
  for (int at = 0; at < size; ++at) orders[at] = order_of(ranks[at], at);
  uint64_t remaining = UINT64_MAX >> (64 - size);  // a bit for each token
  while (true) {
    int32_t first = INT32_MAX;
    for (int at = 0; at < (size + 7) / 8 * 8; ++at) first = std::min(first, orders[at]);
    const uint32_t rank = first / kLongestShortWord;
    if (rank == kNoMerge) break;
    const int at = first % kLongestShortWord;
    const auto following = [&] { return remaining & ~uint64_t{1} << at; };
    const int taken = std::countr_zero(following());
    remaining ^= uint64_t{1} << taken;
    orders[taken] = orders[at] = order_of(kNoMerge, 0);
    tokens[at] = model_.merges[rank].result;
    if (const int before = std::bit_width(remaining & ~(UINT64_MAX << at)) - 1; before >= 0)
      orders[before] = order_of(rank_of(tokens[before], tokens[at]), before);
    if (following() != 0)
      orders[at] = order_of(rank_of(tokens[at], tokens[std::countr_zero(following())]), at);
  }
  size_t count = 0;
  for (; remaining != 0; remaining &= remaining - 1) tokens[count++] = tokens[std::countr_zero(remaining)];
  tokens.resize(count);
}

void Bpe::merge_long(Scratch& scratch) const {
  TokenIds& tokens = scratch.tokens;
  std::vector<uint32_t>& ranks = scratch.ranks;
  const auto size = static_cast<int32_t>(tokens.size());
  struct Link {
    int32_t previous, next;
  };
  std::vector<Link> links(size);
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
  const auto offer = [&](int32_t at, uint32_t rank) {
    ranks[at] = rank;
    if (rank != kNoMerge) queue.push(pack(rank, at));
  };
  for (int32_t at = 0; at < size; ++at) {
    links[at] = {at - 1, at + 1};
    offer(at, ranks[at]);
  }
  while (!queue.empty()) {
    const auto at = static_cast<int32_t>(queue.top());
    const uint32_t rank = queue.top() >> 32;
    queue.pop();
    if (ranks[at] != rank) continue;  // an earlier merge took one of the two
    auto& [previous, next] = links[at];
    tokens[at] = model_.merges[rank].result;
    tokens[next] = kNone;
    ranks[next] = kNoMerge;
    next = links[next].next;
    if (next < size) links[next].previous = at;
    if (previous != kNone) offer(previous, rank_of(tokens[previous], tokens[at]));
    offer(at, next < size ? rank_of(tokens[at], tokens[next]) : kNoMerge);
  }
  std::erase(tokens, kNone);
}

}  // namespace sherd
