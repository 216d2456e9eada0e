#include <algorithm>
#include <numeric>

#include "tests/support/testing.h"
#include "tests/tokenizer/samples.h"
#include "train/language_modelling.h"
#include "train/text_corpus.h"
#include "train/token_files.h"

namespace sherd::test {
namespace {

using namespace std::string_literals;

LanguageDataOptions with(const std::shared_ptr<const Tokenizer>& tokenizer, int64_t longest_record = 100) {
  return {.open_tokenizer = [=] { return tokenizer; }, .longest_record = longest_record};
}

/// What the last of the ranks gets, which writes no file itself.
LanguageData open(const std::vector<Path>& paths, const LanguageDataOptions& options = {}, int ranks = 2) {
  return on_ranks(
             ranks, [&](Rank& rank) { return std::vector{open_language_data(rank, paths, options)}; },
             stressed(2))
      .back()
      .front();
}

std::string fingerprint(const LanguageData& data, int ranks = 1, int64_t vocab_size = 1 << 20) {
  return on_ranks(
             ranks, [&](Rank& rank) { return fingerprint_of(rank, data, vocab_size); }, stressed(ranks))
      .back();
}

TokenIds all_of(const Tokens& tokens) {
  TokenIds values(tokens.size());
  tokens.read(0, values);
  return values;
}

std::string text_of(const LanguageData& data) { return data.tokenizer->decode(all_of(data.tokens)); }

std::string header(int32_t magic, int32_t version, int32_t count) {
  std::vector<int32_t> fields{magic, version, count};
  fields.resize(256);
  return bytes_of(fields);
}

std::string with_line_ends(std::string_view text, const std::string& end) {
  std::string result;
  for (const char byte : text) result += byte == '\n' ? end : std::string(1, byte);
  return result;
}

/// A text as various programs save it.
std::vector<std::string> savings_of(const std::string& text) {
  return {text, "\xEF\xBB\xBF" + with_line_ends(text, "\r\n"), with_line_ends(text, "\r")};
}

TEST_CASE("token files of each format are read as one run") {
  const TempFolder folder;
  folder.write("a.bin", bytes_of<uint16_t>({1, 65535}));
  folder.write("b.bin", "");
  folder.write("c.BIN", header(20240520, 1, 2) + bytes_of<uint16_t>({3, 4}));
  folder.write("d/e.bin", header(20240801, 7, 2) + bytes_of<uint32_t>({5, 128000}));
  folder.write(".hidden/notes.txt", "not data");
  const LanguageData data = open({folder.path()}, with(nullptr));
  CHECK(all_of(data.tokens) == std::vector{1, 65535, 3, 4, 5, 128000});
  TokenIds middle(2);
  data.tokens.read(3, middle);
  CHECK(middle == std::vector{4, 5});

  CHECK_NOTHROW(fingerprint(data, 2, 128001));
  check_contains(error_of([&] { fingerprint(data, 2, 128000); }),
                 {"input: ", "e.bin", "token 128000 at position 1"});
  check_contains(error_of([&] {
                   fingerprint(open({folder.write("f.bin", header(20240801, 7, 1) + "\xFF\xFF\xFF\xFF")}));
                 }),
                 {"input: ", "token 4294967295"});
}

TEST_CASE("there may be more shards than a process can have open") {
  const TempFolder folder;
  TokenIds expected(1500);
  std::iota(expected.begin(), expected.end(), 0);
  for (const uint16_t token : expected)
    folder.write(fmt::format("{:04}.bin", token), bytes_of<uint16_t>({token}));
  const LanguageData data = open({folder.path()});
  CHECK(all_of(data.tokens) == expected);
  folder.write("0700.bin", "long");
  check_contains(error_of([&] { all_of(data.tokens); }), {"0700.bin", "changed"});
}

TEST_CASE("token files are written in llm.c's formats, and never over another") {
  const TempFolder folder;
  const Tokens tokens = Tokens::from_values({1, 2, 3, 4, 5}, "some tokens");
  write_token_files(tokens, 256, folder / "narrow.bin");
  CHECK(read_file(folder / "narrow.bin") == header(20240520, 1, 5) + bytes_of<uint16_t>({1, 2, 3, 4, 5}));
  check_contains(error_of([&] { write_token_files(tokens, 256, folder / "narrow.bin"); }),
                 {"input: ", "exists"});

  const TempFolder shards;
  CHECK(write_token_files(tokens, 65537, shards / "wide.bin", 2).size() == 3);
  CHECK(read_file(shards / "wide_0001.bin") == header(20240801, 7, 2) + bytes_of<uint32_t>({3, 4}));
  CHECK(all_of(open({shards.path()}).tokens) == all_of(tokens));
}

TEST_CASE("a text gives the tokens of the whole, however it was saved and wherever it is divided") {
  std::vector<Json> files;
  std::ranges::transform(kStyles, std::back_inserter(files),
                         [](Style style) { return tokenizer_json(style); });
  for (const char* const patch :
       {R"({"pre_tokenizer": {"use_regex": false}})", R"({"pre_tokenizer": {"add_prefix_space": true}})",
        R"({"added_tokens": [{"content": "<s>", "lstrip": true, "rstrip": true}, {"content": "a\n"},
                                {"content": "   "}, {"content": "c ab"}, {"content": "A", "single_word": true}]})"}) {
    files.emplace_back(tokenizer_json(Style::gpt2)).merge_patch(Json::parse(patch));
  }
  const TempFolder folder;
  std::mt19937 random = seeded(3);
  for (const Json& json : files) {
    const std::shared_ptr<const Tokenizer> tokenizer = load(json);
    const std::string text =
        random_text(random, 700) + std::string(2501, ' ') + "\nab" + random_text(random, 300);
    for (const std::string& saved : savings_of(text)) {
      const TextCorpus corpus({folder.write("my notes.txt", saved)}, *tokenizer, 100);
      std::vector<std::byte> tokens;
      for_each_piece({0, corpus.size()}, 23, [&](Range bytes) {
        std::ranges::copy(corpus.encode(bytes).tokens, std::back_inserter(tokens));
      });
      std::vector<std::byte> expected;
      pack_tokens(tokenizer->encode(text), corpus.token_bytes(), expected);
      CHECK((tokens == expected));
    }
  }
}

TEST_CASE("a text of many passages gives the tokens of the whole") {
  const TempFolder folder;
  std::mt19937 random = seeded(5);
  const std::string text = random_text(random, 600'000);
  const std::shared_ptr<const Tokenizer> tokenizer = load(tokenizer_json(Style::qwen));
  CHECK(
      (all_of(open({folder.write("long.txt", text)}, with(tokenizer), 1).tokens) == tokenizer->encode(text)));
}

TEST_CASE("documents are joined by the end of text and the opening, on any number of ranks") {
  const TempFolder folder, scratch;
  folder.write("a.txt", "\xEF\xBB\xBF");
  folder.write(
      "b.jsonl",
      "\n{\"text\": \"\"}\n{\"text\": \"one\\r\\n\", \"id\": 1}\n{\"text\": \"two\", \"prompt\": null}");
  folder.write("c.txt", "three four\n");
  folder.write("d/e.md", "five");
  folder.write("d/f.json", R"({"text": "six"})");
  LanguageDataOptions options = with(load(tokenizer_json(Style::llama3)));
  options.scratch_folder = scratch.path();
  for (const int ranks : {1, 3, 8}) {
    const LanguageData data = open({folder.path()}, options, ranks);
    CHECK(text_of(data) == fmt::format("one\r\n{0}two{0}three four\n{0}five{0}six", "<|endoftext|><s>"));
    CHECK(std::filesystem::is_empty(scratch.path()));
  }
  CHECK(text_of(open({folder.path()})) == "one\r\n\0twothree four\nfive\0six"s);
  CHECK(text_of(open({folder.write("latin.txt", "caf\xE9 cr\xE8me")})) == "caf\xE9 cr\xE8me");
  options.scratch_folder = scratch / "missing";
  check_contains(error_of([&] { open({folder.path()}, options); }),
                 {"input: ", "cannot keep tokens in", "missing"});
}

TEST_CASE("ranks that see other files or tokenizers are refused") {
  const TempFolder folder;
  const auto open_on_two = [](const std::array<Path, 2>& files, const std::array<Json, 2>& tokenizers) {
    return error_of([&] {
      launch({.simulated_ranks = 2}, [&](Rank& rank) {
        open_language_data(rank, {files[rank.index()]}, {[&] { return load(tokenizers[rank.index()]); }});
      });
    });
  };
  const Path text = folder.write("text.txt", "abc");
  check_contains(open_on_two({text, text}, {tokenizer_json(Style::gpt2, {{"a", "b"}}),
                                            tokenizer_json(Style::gpt2, {{"b", "c"}})}),
                 {"input: ", "different tokenizers", "vocabulary"});
  // Too large to be compared in full, and alike but for a stretch in the middle.
  std::string tokens(20 << 20, '\0');
  const Path first = folder.write("first.bin", tokens),
             second = folder.write("second.bin", tokens.replace(9'000'000, 20'000, 20'000, '\1'));
  check_contains(open_on_two({first, second}, {}), {"input: ", "different data files"});
}

TEST_CASE("a record is one sequence, with targets only in its completion and its end") {
  const std::string lines = R"({"prompt": "pq", "completion": "r"}

 {"completion": "y<|endoftext|>", "prompt": "", "text": "unused"}	
{"prompt": "much too long", "completion": "z"}
{"prompt": "tu", "completion": "vwxyz"}
{"prompt": "w", "completion": ""})";
  constexpr int32_t kNo = kIgnoredTarget;
  const TempFolder folder;
  for (int ranks = 1; const std::string& saved : savings_of(lines)) {
    const LanguageData data =
        open({folder.write("my records.jsonl", saved)}, with(load(tokenizer_json(Style::gpt2)), 5), ranks++);
    CHECK((data.records && data.records->truncated == 1 && data.records->dropped == 1));
    const Sequences sequences(data, 4, false);
    REQUIRE(sequences.count() == 4);
    const TokenBatch batch = sequences.read(std::vector<int64_t>{0, 1, 2, 3});
    CHECK(batch.inputs == TokenIds{'p', 'q', 'r', 0, kEnd, 'y', kEnd, 0, 't', 'u', 'v', 'w', 'w', 0, 0, 0});
    CHECK(batch.targets ==
          TokenIds{kNo, 'r', kEnd, kNo, 'y', kEnd, kEnd, kNo, kNo, 'v', 'w', 'x', kEnd, kNo, kNo, kNo});
    CHECK(Sequences(data, 1024, false).read(std::vector<int64_t>{2}).length == 64);
  }
}

TEST_CASE("a stream's sequences have each target once") {
  const LanguageData data{Tokens::from_values({1, 2, 3, 4, 5, 6}, "some tokens")};
  CHECK(Sequences(data, 2, false).count() == 2);
  REQUIRE(Sequences(data, 2, true).count() == 3);
  const TokenBatch batch = Sequences(data, 2, true).read(std::vector<int64_t>{2, 0, 1});
  CHECK(batch.inputs == TokenIds{5, 0, 1, 2, 3, 4});
  CHECK(batch.targets == TokenIds{6, kIgnoredTarget, 2, 3, 4, 5});
}

TEST_CASE("the fingerprint follows the samples, and nothing else") {
  const TempFolder folder;
  TokenIds values = all_of(Tokens::random(200'000, 60'000, 1));
  const LanguageData data{Tokens::from_values(values, "some tokens")};
  write_token_files(data.tokens, 60'000, folder / "shard.bin", 70'001);
  CHECK(fingerprint(open({folder.path()}), 3) == fingerprint(data));
  std::swap_ranges(values.begin(), values.begin() + 65536, values.begin() + 65536);
  CHECK(fingerprint({Tokens::from_values(values, "")}) != fingerprint(data));

  const auto of_record = [&](std::string_view line) {
    return fingerprint(open({folder.write("a.jsonl", line)}));
  };
  // Runs keep fingerprints, so later versions must give the same.
  CHECK(of_record(R"({"prompt": "ab", "completion": "c"})") == "4 tokens with hash 81d5f3797f852a27");
  CHECK(of_record(R"({"prompt": "a", "completion": "bc"})") !=
        of_record(R"({"prompt": "ab", "completion": "c"})"));
}

TEST_CASE("a broken line is named by its file and number") {
  const TempFolder folder;
  const std::string good = "{\"text\": \"fine\"}\n";
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"text": "cut)", "is not valid JSON: parse error at column 14"},
           {R"({"text": "a"} {"text": "b"})", "is not valid JSON"},
           {R"({"text": "\ud800"})", "surrogate"},
           {R"("text")", "holds a JSON string"},
           {R"({"text": 5})", "has a JSON number as its \"text\""},
           {R"({"prompt": [], "completion": "a"})", "array as its \"prompt\""},
           {R"({"prompt": "a", "completion": null})", R"(but has "completion" (null), "prompt")"},
           {R"({"prompt": "a", "completion": "b"})", "my data.jsonl line 1 has just text"},
           {"{\"text\": \"caf\xE9\"}", "the byte 0xe9"},
           {"{\"text\": " + std::string(100, '['), "nests deeper"},
       }) {
    for (const std::string& saved : savings_of(fmt::format("{0}\n{0}{1}\n{0}broken too\n", good, line))) {
      check_contains(error_of([&] { open({folder.write("my data.jsonl", saved)}); }),
                     {"input: ", "my data.jsonl line 4 ", cause});
    }
  }
}

TEST_CASE("data that is not what it seems is refused by name") {
  const TempFolder folder;
  const LanguageDataOptions options = with(load(tokenizer_json(Style::gpt2)));
  for (const auto& [name, contents, cause] : std::vector<std::array<std::string, 3>>{
           {"odd.bin", "abc", "odd number"},
           {"short.bin", header(20240520, 1, 3) + "ab", "declares 3 tokens"},
           {"cut.bin", header(20240520, 1, 0).substr(0, 20), "has 20 bytes"},
           {"version.bin", header(20240801, 1, 0), "version 1"},
           {"list.json", R"([{"text": "a"}, {"text": "b"}])", "line 1 begins a JSON array"},
           {"indented.json", "{\r\n  \"text\": \"a\"\r\n}", "line 1 begins an object of several lines"},
           {"other.json", R"({"instruction": "a", "output": "b"})", R"(has "instruction", "output")"},
           {"utf16.txt", "\xFF\xFEh\0i\0"s, "UTF-8"},
           {"latin.txt", "one\r\ntwo\r\ncaf\xE9 au lait", "line 3 is not UTF-8"},
       }) {
    check_contains(error_of([&] { open({folder.write(name, contents)}, options); }),
                   {"input: ", name, cause});
  }
  check_contains(error_of([&] { open({folder / "missing.txt"}); }),
                 {"input: ", "missing.txt", "No such file"});
  check_contains(error_of([&] { open({folder.write("a.txt", "a"), folder.write("a.bin", "ab")}); }),
                 {"mixed"});
  check_contains(error_of([&] { open({folder.write("empty/.keep", "").parent_path()}); }),
                 {"holds no files"});
}

}  // namespace
}  // namespace sherd::test
