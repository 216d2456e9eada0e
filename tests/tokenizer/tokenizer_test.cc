#include <algorithm>

#include "tests/support/testing.h"
#include "tests/tokenizer/samples.h"
#include "tokenizer/pattern.h"

namespace sherd::test {
namespace {

/// The text of each token, with a slash between two.
std::string split(const Json& json, std::string_view text) {
  const std::shared_ptr<const Tokenizer> tokenizer = load(json);
  std::string parts;
  for (const int32_t token : tokenizer->encode(text)) {
    parts += (parts.empty() ? "" : "/") + tokenizer->decode({&token, 1});
  }
  return parts;
}

Json patched(Style style, std::string_view patch) {
  Json json = tokenizer_json(style);
  json.merge_patch(Json::parse(patch));
  return json;
}

Json splitting_by(const std::string& pattern) {
  Json json = tokenizer_json(Style::qwen);
  json["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = pattern;
  return json;
}

TEST_CASE("each family splits words in its own way") {
  const std::string text = "abcA'S  12345.\n\nab";
  CHECK(split(tokenizer_json(Style::gpt2), text) == "abc/A/'/S/ / /123/4/5/./\n/\n/ab");
  CHECK(split(tokenizer_json(Style::smollm), text) == "abc/A/'/S/  /1/2/3/4/5/./\n/\n/ab");
  CHECK(split(tokenizer_json(Style::llama3), text) == "abc/A/'S/ / /123/4/5/./\n\n/ab");
  CHECK(split(tokenizer_json(Style::qwen), text) == "abc/A/'S/ / /1/2/3/4/5/./\n\n/ab");
  CHECK(split(tokenizer_json(Style::qwen), "cA") == "cA");
  CHECK(split(tokenizer_json(Style::mistral), "cA") == "c/A");
  CHECK(split(patched(Style::gpt2, R"({"pre_tokenizer": {"add_prefix_space": true}})"), "ab<s> ab") ==
        " ab/<s>/ ab");
  // U+180E is no white space, so the space before it joins it.
  CHECK(split(tokenizer_json(Style::gpt2), "  \u180E") == " / \xE1/\xA0/\x8E");

  Json only_matches = splitting_by(R"(\p{Latin}+)");
  only_matches["pre_tokenizer"]["pretokenizers"][0].update({{"behavior", "Removed"}, {"invert", true}});
  CHECK(split(only_matches, "a, b 12") == "a/b");
}

TEST_CASE("the common patterns split as they do on PCRE2") {
  const auto words_of = [](const std::string& expression, std::string_view text) {
    std::vector<std::string_view> all;
    Pattern(expression).split(text, true, [&](const Words& words) {
      all.insert(all.end(), words.parts.begin(), words.parts.end());
    });
    return all;
  };
  std::vector<std::string> fragments{"'",      "'",      " ",      "'re",    "'VE",
                                     "'lL",    "'ll",    "\r\n",   "\u017F", "\u0085",
                                     "\u180E", "\u2028", "\u00BD", "\u0661", "abcdefgh"};
  for (int code = 0; code < 128; ++code) fragments.emplace_back(1, static_cast<char>(code));
  std::mt19937 random = seeded(7);
  std::string text;
  for (int i = 0; i < 30'000; ++i)
    text += random_text(random, i % 3) + fragments[random() % (i % 2 == 0 ? 15 : fragments.size())];

  std::vector expressions{std::string(kGpt2Words), std::string(kOneDigit)};
  for (const Style style : {Style::llama3, Style::qwen})
    expressions.push_back(tokenizer_json(style)["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]);
  for (const std::string& expression : expressions) {
    INFO(expression);
    const std::string disguised = "(?:" + expression + ")";
    REQUIRE(scanner_for(expression) != nullptr);
    REQUIRE(scanner_for(disguised) == nullptr);
    CHECK((words_of(expression, text) == words_of(disguised, text)));
    for (const char* const ending : {" ", "a  ", "\n ", "a'", "'l", "1\u3000\u3000", ".\n", "abcdefgh"})
      CHECK(words_of(expression, ending) == words_of(disguised, ending));
  }
}

TEST_CASE("words that are remembered are told apart by every byte, and by their sizes") {
  const std::shared_ptr<const Tokenizer> tokenizer =
      load(tokenizer_json(Style::gpt2, {{"!", "!"}, {"!!", "!!"}}));
  for (size_t size = 1; size < 40; ++size) {
    for (size_t at = 0; at < size; ++at) {
      for (const char odd : {'?', '\0', '!'}) {
        const std::string word = std::string(size, '!').replace(at, 1, 1, odd);
        const std::string text = fmt::format("{0}\n{0}\n{0}", word);
        REQUIRE(tokenizer->decode(tokenizer->encode(text)) == text);
      }
    }
  }
}

TEST_CASE("only a tokenizer that asks for it composes characters") {
  CHECK(split(tokenizer_json(Style::qwen), "e\u0301e") == "\u00E9/e");
  CHECK(split(tokenizer_json(Style::llama3), "e\u0301") == "e/\xCC/\x81");
  const std::shared_ptr<const Tokenizer> qwen = load(tokenizer_json(Style::qwen));
  CHECK(qwen->decode(qwen->encode("\u1100\u1161\u11A8 \u212B q\u0307\u0323")) ==
        "\uAC01 \u00C5 q\u0323\u0307");
}

std::vector<std::string> merge_plainly(std::string_view text, const Merges& merges) {
  std::vector<std::string> parts;
  for (const char letter : text) parts.emplace_back(1, letter);
  for (auto merge = merges.begin(); merge != merges.end();) {
    const auto pair = std::ranges::adjacent_find(
        parts, [&](const std::string& a, const std::string& b) { return std::pair(a, b) == *merge; });
    if (pair == parts.end()) {
      ++merge;
      continue;
    }
    *pair += pair[1];
    parts.erase(pair + 1);
    merge = merges.begin();
  }
  return parts;
}

TEST_CASE("merges go by rank and then from the left, as in the plain algorithm") {
  std::mt19937 random = seeded(1);
  for (int trial = 0; trial < 30; ++trial) {
    std::vector<std::string> known{"a", "b", "c"};
    Merges merges;
    while (merges.size() < 20) {
      const std::string left = known[random() % known.size()], right = known[random() % known.size()];
      if (std::ranges::count(merges, std::pair(left, right)) > 0) continue;
      merges.emplace_back(left, right);
      known.push_back(left + right);
    }
    const std::shared_ptr<const Tokenizer> tokenizer = load(tokenizer_json(Style::gpt2, merges));
    for (int word = 0; word < 200; ++word) {
      // The same words come again, and many are tokens that their own bytes do not merge into.
      std::string text =
          known[random() % known.size()] + (word % 2 == 0 ? "" : known[random() % known.size()]);
      while (word % 10 == 0 && std::ssize(text) < word) text += known[random() % known.size()];  // long ones
      std::vector<std::string> actual;
      for (const int32_t token : tokenizer->encode(text)) actual.push_back(tokenizer->decode({&token, 1}));
      REQUIRE(actual == merge_plainly(text, merges));
    }
  }
}

TEST_CASE("with ignore_merges, a word that is a token stays whole") {
  const Merges merges{{"a", "b"}, {"b", "c"}, {"a", "bc"}};
  CHECK(split(tokenizer_json(Style::qwen, merges), "abc.abc") == "ab/c/./ab/c");
  CHECK(split(tokenizer_json(Style::llama3, merges), "abc.abc") == "abc/./ab/c");
}

TEST_CASE("a byte with no token is dropped, or becomes the unknown token") {
  CHECK(split(patched(Style::gpt2, R"({"model": {"vocab": {"x": null}}})"), "axb") == "ab");
  CHECK(split(patched(Style::gpt2, R"({"model": {"vocab": {"x": null}, "unk_token": "<s>"}})"), "axb") ==
        "a/<s>/b");
}

TEST_CASE("added tokens are found first, leftmost and longest") {
  const Json json = patched(Style::qwen, R"({"added_tokens": [
    {"content": "<s>", "normalized": false}, {"content": "<s>x", "normalized": false},
    {"content": "b<", "normalized": true}, {"content": "e\u0301x", "normalized": true},
    {"content": "<l>", "lstrip": true}, {"content": "<r>", "rstrip": true}, {"content": "go", "single_word": true}]})");
  CHECK(split(json, "<s><s>x<s") == "<s>/<s>x/</s");
  CHECK(split(json, "ab<s>ab<") == "ab/<s>/a/b<");
  CHECK(split(json, "\u00E9x") == "e\u0301x");
  CHECK(split(json, "a \u3000<l> b <r>\n c") == "a/<l>/ /b/ /<r>/c");
  CHECK(split(json, "go ago go_ \u00E9go go.") == "go/ /a/g/o/ /g/o/_/ /\u00E9/g/o/ /go/.");
  const auto first_new = static_cast<int32_t>(json["model"]["vocab"].size());
  CHECK(load(json)->encode("<s><s>xb<") == TokenIds{kBegin, first_new, first_new + 1});
  CHECK(load(json)->info().vocab_size == first_new + 6);
}

TEST_CASE("decoding gives the text back") {
  std::mt19937 random = seeded(2);
  std::string text = random_text(random, 2000) + std::string(100'000, ' ') + std::string(100'000, 'a');
  for (int byte = 0; byte < 128; ++byte) text += static_cast<char>(byte);
  for (const auto& tokenizer :
       {byte_tokenizer(), load(tokenizer_json(Style::gpt2)), load(tokenizer_json(Style::smollm)),
        load(tokenizer_json(Style::llama3)), load(tokenizer_json(Style::mistral))}) {
    CHECK((tokenizer->decode(tokenizer->encode(text)) == text));
    CHECK(tokenizer->decode(TokenIds{-1, 'a', 100'000}) == "a");
  }
  CHECK(byte_tokenizer()->encode("a\xFF") == TokenIds{'a', 255});
  check_contains(error_of([] { load(tokenizer_json(Style::gpt2))->encode("ab\xE9"); }),
                 {"input: ", "UTF-8", "byte 2"});
}

TEST_CASE("a prompt has the opening, and is never empty") {
  CHECK(load(tokenizer_json(Style::llama3))->encode_prompt("x") == TokenIds{kBegin, 'x'});
  CHECK(load(tokenizer_json(Style::llama3))->encode_prompt("") == TokenIds{kBegin});
  CHECK(load(tokenizer_json(Style::gpt2))->encode_prompt("x") == TokenIds{'x'});
  CHECK(load(tokenizer_json(Style::gpt2))->encode_prompt("") == TokenIds{kEnd});
}

TEST_CASE("the files beside tokenizer.json name the end of text, and may add tokens") {
  const TempFolder folder;
  const Json json = tokenizer_json(Style::gpt2);
  folder.write("tokenizer.json", "\xEF\xBB\xBF" + json.dump());
  CHECK(read_tokenizer(folder.path())->info().end_of_text == kEnd);
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "<s>"}})");
  CHECK(read_tokenizer(folder.path())->info().end_of_text == kBegin);
  folder.write("tokenizer_config.json", R"({"eos_token": "<y>", "added_tokens_decoder":
    {"257": {"content": "<s>"}, "999": {"content": "<x>"}, "1000": {"content": "<y>"}}})");
  CHECK(read_tokenizer(folder.path())->info().end_of_text == json["model"]["vocab"].size() + 1);
  folder.write("tokenizer_config.json", R"({"eos_token": "<z>"})");
  check_contains(error_of([&] { read_tokenizer(folder.path()); }), {"input: ", "eos_token \"<z>\""});
}

TEST_CASE("other kinds of tokenizer are refused by name") {
  const auto check = [](const Json& json, std::string_view name) {
    check_contains(error_of([&] { load(json); }), {"input: ", "tokenizer.json", name, ".bin"});
  };
  for (const auto& [patch, name] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model": {"type": "Unigram"}})", "Unigram"},
           {R"({"model": {"type": null, "merges": null}})", "WordPiece"},
           {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
           {R"({"model": {"dropout": 0.1}})", "dropout"},
           {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
           {R"({"model": {"merges": ["a z"]}})", "\"az\""},
           {R"({"model": {"vocab": {"zz": 4000000000}}})", "4000000000"},
           {R"({"model": {"vocab": {"zz": 7}}})", "id 7"},
           {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace"},
           {R"({"pre_tokenizer": null})", "no ByteLevel"},
           {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}})", "Lowercase"},
           {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"},
       }) {
    check(patched(Style::gpt2, patch), name);
  }
  for (const char* const pattern : {R"(\w+)", R"(\p{N}{1,3}+)", "[a[bc]]", "a*", "(a", "(?m:.)", "a\\"}) {
    check(splitting_by(pattern), pattern);
  }
  const TempFolder folder;
  for (const Path& path : {folder.write("tokenizer.model", "\n\x0E"), folder.path()}) {
    check_contains(error_of([&] { read_tokenizer(path); }), {"input: ", path.string(), ".bin"});
  }
  for (const char* const broken : {"{}", R"({"model": 1})", R"({"model": {"merges": [], "vocab": 1}})"}) {
    check_contains(error_of([&] { load(Json::parse(broken)); }), {"input: ", "tokenizer.json"});
  }
}

}  // namespace
}  // namespace sherd::test
