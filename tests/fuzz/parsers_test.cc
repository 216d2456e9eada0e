#include "tests/fuzz/parsers.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "tests/support/testing.h"

namespace sherd::test {
namespace {

using namespace std::string_literals;
namespace fs = std::filesystem;

constexpr const char* kInputs = "tests/fuzz/inputs";
constexpr const char* kAccepted = "nothing was thrown";

std::string outcome(const std::string& parser, std::string_view bytes) {
  const Rank rank({.threads = 1});
  return error_of([&] { parse_as(parser, bytes); });
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

/// A good input with one part replaced.
std::string changed(const Path& input, const std::string& from, const std::string& to) {
  std::string bytes = read_file(kInputs / input);
  return bytes.replace(bytes.find(from), from.size(), to);
}

void for_each_input(const std::function<void(const std::string& parser, const Path& file)>& visit) {
  int count = 0;
  for (const Path& file : fs::recursive_directory_iterator(kInputs)) {
    if (fs::is_directory(file)) continue;
    INFO(file.string());
    visit(file.parent_path().filename(), file);
    ++count;
  }
  CHECK(count > 0);
}

TEST_CASE("each stored input is read, or if its name begins with bad, refused") {
  for_each_input([](const std::string& parser, const Path& file) {
    check_contains(outcome(parser, read_file(file)),
                   {file.filename().string().starts_with("bad") ? "input: " : kAccepted});
  });
}

TEST_CASE("an input that is cut short or has a wrong byte is read or refused, and nothing else") {
  for_each_input([](const std::string& parser, const Path& file) {
    const std::string whole = read_file(file);
    std::mt19937 random(whole.size());
    for (int trial = 0; trial < 30; ++trial) {
      std::string bytes = whole;
      bytes[random() % bytes.size()] = "09-\"[\0\xFF"[random() % 7];
      if (trial % 4 == 0) bytes.resize(random() % bytes.size());
      const std::string result = outcome(parser, bytes);
      INFO(trial << ": " << result);
      CHECK((result == kAccepted || result.starts_with("input: ")));
    }
  });
}

TEST_CASE("what is past a limit is refused, and the limit is named") {
  const std::string deep = R"({"a": )" + repeated("[", 100'000),
                    wide = R"({"a": [)" + repeated("0,", 1 << 23) + "0]}";
  for (const char* parser : {"config", "export_plan", "index", "text", "tokenizer"})
    check_contains(outcome(parser, deep), {"input: ", "limit of 64 levels"});
  check_contains(outcome("manifest", deep.substr(1)), {"input: ", "limit of 64 levels"});
  check_contains(outcome("config", wide), {"input: ", "limit of 8388608 values"});

  std::string added;
  for (int i = 0; i < 9000; ++i) added += fmt::format(R"({{"content": "{:01000}"}},)", i);
  const std::string dots = repeated("a.", 100'000) + "a";
  for (const auto& [parser, bytes, cause] : std::vector<std::array<std::string, 3>>{
           {"config", R"({"model_type": "gpt2", "n_layer": 4097})", "from 1 to 4096"},
           {"config", R"({"model_type": "gpt2", "n_embd": 16777216, "n_head": 1})", "limit is 68719476736"},
           {"config", R"({"model_type": "llama", "head_dim": 8192})", "up to 4096"},
           {"tokenizer", changed("tokenizer/gpt2.json", "\"ab\": 5", "\"ab\": 16000000"), "skips more than"},
           {"tokenizer", changed("tokenizer/gpt2.json", R"({"content")", added + R"({"content")"),
            "bytes of added tokens"},
           {"tokenizer", changed("tokenizer/llama.json", "\"ids\": [", "\"ids\": [" + repeated("0,", 1024)),
            "opening of more"},
           {"tokenizer",
            changed("tokenizer/llama.json", R"("Regex": ")", R"("Regex": "(?:.|.|.|\\s|\\s)+\\d{9}|)"),
            "match limit"},
           {"idx", "\0\0\x08\x03\0\0\0\x02\0\x01\0\0\0\x01\0\0"s, "limit of 4294967296 bytes"},
           {"image", changed("image/progressive.jpg", "\x08\0\x08\0\x10"s, "\x08\xF0\0\xF0\0"s),
            "limit is 268435456"},
           {"image", changed("image/progressive.jpg", "\x08\0\x08\0\x10"s, "\x08\x30\0\x30\0"s),
            "too short for"},
           {"options", dots + " = 1", "more than 1000 dots"},
           {"options", R"(a = {b = """x"y""", )" + dots + " = 1}", "more than 1000 dots"},
           {"options", "a = " + repeated("[", 100'000), "nested"},
       }) {
    check_contains(outcome(parser, bytes), {"input: ", cause});
  }
}

TEST_CASE("no name in an index leads outside its folder") {
  for (const char* name : {"../x", "/x", "..", ".", "", "a/../../x", R"(..\u0000x)"}) {
    check_contains(outcome("index", fmt::format(R"({{"weight_map": {{"w": "{}"}}}})", name)),
                   {"input: ", "not a file in its folder"});
  }
}

}  // namespace
}  // namespace sherd::test
