#include "train/language_data.h"

#include <algorithm>
#include <numeric>

#include "runtime/agreement.h"
#include "runtime/error.h"
#include "runtime/gather_text.h"
#include "train/data_files.h"
#include "train/run_ahead.h"
#include "train/same_files.h"
#include "train/spool.h"
#include "train/text_corpus.h"
#include "train/token_files.h"

namespace sherd {
namespace {

/// The text that a thread takes in one round, and the most for all of them, whose tokens every rank holds.
constexpr int64_t kThreadBytes = int64_t{4} << 20, kRoundBytes = int64_t{64} << 20;

Encoded encode_on_threads(const TextCorpus& corpus, Range bytes, int threads) {
  std::vector<Encoded> parts(threads);
  share_among_threads({0, threads}, threads,
                      [&](Range one) { parts[one.begin] = corpus.encode(bytes.part(one.begin, threads)); });
  Encoded all = std::move(parts.front());
  for (const Encoded& part : std::span(parts).subspan(1)) {
    all.tokens.insert(all.tokens.end(), part.tokens.begin(), part.tokens.end());
    all.records.insert(all.records.end(), part.records.begin(), part.records.end());
  }
  return all;
}

/// Makes the table of records from their sizes, which come in order.
class RecordsBuilder {
 public:
  RecordsBuilder(Rank& rank, const Path& folder) : table_(rank, folder), records_{table_.file()} {}

  void add(const std::vector<Encoded::RecordSize>& sizes) {
    std::vector<Records::Record> rows;
    for (const auto& [size, prompt_size, is_truncated] : sizes) {
      if (size == 0) {
        ++records_.dropped;
        continue;
      }
      rows.push_back({tokens_, size, prompt_size});
      tokens_ += size;
      ++records_.count;
      records_.truncated += is_truncated ? 1 : 0;
      records_.longest = std::max<int64_t>(records_.longest, size);
      records_.hash = derive_key(derive_key(records_.hash, size), prompt_size);
    }
    table_.append(std::as_bytes(std::span(rows)));
  }

  const Records& records() const { return records_; }

 private:
  Spool table_;
  Records records_;
  int64_t tokens_ = 0;
};

/// Each rank tokenizes only its share, so another vocabulary on one host would go unnoticed.
void require_same_tokenizer(Communicator& communicator, const Tokenizer& tokenizer) {
  if (communicator.size() == 1) return;
  const Tokenizer::Info& info = tokenizer.info();
  TokenIds tokens(info.vocab_size);
  std::iota(tokens.begin(), tokens.end(), 0);
  require_agreement(communicator, "tokenizers",
                    {{"vocabulary", fmt::format("{} tokens, hash {:016x}", tokens.size(),
                                                derive_key(0, tokenizer.decode(tokens)))},
                     {"opening", tokenizer.decode(info.opening)},
                     {"end of text", info.end_of_text ? std::to_string(*info.end_of_text) : ""}});
}

LanguageData tokenize(Rank& rank, const std::vector<Path>& files, const LanguageDataOptions& options) {
  LanguageData data{.tokenizer = options.open_tokenizer()};
  require_same_tokenizer(rank.communicator(), *data.tokenizer);
  const TextCorpus corpus(files, *data.tokenizer, options.longest_record);
  require<InputError>(!corpus.has_prompts() || options.refusal_of_prompts.empty(),
                      "{} has a prompt and its completion, and {}", corpus.first_place(),
                      options.refusal_of_prompts);
  const auto threads =
      static_cast<int64_t>(rank.communicator().sum_values("tokenizing", {1.0 * rank.threads()})[0]);

  const Path folder = options.scratch_folder.empty() ? temporary_folder() : options.scratch_folder;
  Spool tokens(rank, folder);
  std::optional<RecordsBuilder> records;
  if (corpus.has_prompts()) records.emplace(rank, folder);
  for_each_piece({0, corpus.size()}, std::min(threads * kThreadBytes, kRoundBytes), [&](Range round) {
    const Encoded mine =
        encode_on_threads(corpus, round.part(rank.index(), rank.world_size()), rank.threads());
    for (const auto& part : gather_lists(rank.communicator(), "tokens", mine.tokens)) tokens.append(part);
    if (!records) return;
    for (const auto& part : gather_lists(rank.communicator(), "records", mine.records)) records->add(part);
  });
  rank.communicator().barrier("the end of tokenizing");

  data.tokens.append(
      fmt::format("{}{}", files.front().string(), files.size() > 1 ? " and the rest" : ""),
      corpus.token_bytes(), tokens.size() / corpus.token_bytes(),
      [file = tokens.file()](int64_t offset, std::span<std::byte> bytes) { file.read(offset, bytes); });
  if (records) data.records = records->records();
  return data;
}

}  // namespace

Records::Record Records::operator[](int64_t index) const {
  Record record{};
  table.read(index * int64_t{sizeof record}, std::as_writable_bytes(std::span(&record, 1)));
  return record;
}

LanguageData open_language_data(Rank& rank, const std::vector<Path>& files_and_folders,
                                const LanguageDataOptions& options) {
  const std::vector<Path> files = list_data_files(files_and_folders);
  for (const Path& file : files) {
    require<InputError>(is_token_file(file) == is_token_file(files.front()),
                        "token files and text cannot be mixed, as {} and {} would be", files.front().string(),
                        file.string());
  }
  require_same_files(rank.communicator(), files);
  if (files.empty() || is_token_file(files.front())) return {open_token_files(files)};
  return tokenize(rank, files, options);
}

std::string fingerprint_of(Rank& rank, const LanguageData& data, int64_t vocab_size) {
  const uint64_t hash =
      data.tokens.check_and_hash(rank, vocab_size) + (data.records ? data.records->hash : 0);
  return fmt::format("{} tokens with hash {:016x}", data.tokens.size(), hash);
}

}  // namespace sherd
