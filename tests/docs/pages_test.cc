#include <map>
#include <regex>
#include <sstream>

#include "tests/support/testing.h"
#include "tests/tokenizer/samples.h"

namespace sherd::test {
namespace {

std::map<Path, std::string> read_pages() {
  std::map<Path, std::string> pages;
  for (const char* folder : {".", "docs"}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().extension() == ".md") pages[entry.path().lexically_normal()] = read_file(entry);
    }
  }
  return pages;
}

std::vector<std::smatch> matches(const std::string& text, const char* pattern) {
  const std::regex compiled(pattern);
  return {std::sregex_iterator(text.begin(), text.end(), compiled), {}};
}

bool has_heading(const std::string& page, const std::string& anchor) {
  return std::ranges::any_of(matches(page, "\n#+ (.*)"), [&](const std::smatch& heading) {
    std::string slug;
    for (const char letter : heading.str(1)) {
      if (std::isalnum(static_cast<unsigned char>(letter)) != 0)
        slug += static_cast<char>(std::tolower(letter));
      if (letter == ' ' || letter == '-') slug += '-';
    }
    return slug == anchor;
  });
}

TEST_CASE("each link between pages has its target") {
  const auto pages = read_pages();
  for (const auto& [path, text] : pages) {
    for (const std::smatch& link : matches(text, R"(\]\(([\w./-]+\.md)?(?:#([\w-]+))?\))")) {
      INFO(path << ": " << link.str());
      const Path target = link[1].matched ? (path.parent_path() / link.str(1)).lexically_normal() : path;
      REQUIRE(pages.contains(target));
      CHECK((!link[2].matched || has_heading(pages.at(target), link[2])));
    }
  }
}

TEST_CASE("the manual's commands have only flags that exist, and it has all of train's") {
  std::map<std::string, std::string> help;
  for (const char* command : {"train", "eval", "export", "generate", "tokenize", "plan", "check"})
    help[command] = run_process({"tools/sherd", command, "--help"}).out;
  std::string manual;
  for (const auto& [path, text] : read_pages()) manual += std::regex_replace(text, std::regex("\\\\\n"), "");

  for (const std::smatch& line : matches(manual, R"(sherd (?:-- )?([a-z]+)( --[^`\n]*))")) {
    const std::string flags = line[2];
    INFO(line.str());
    for (const std::smatch& flag : matches(flags, " (--[a-z-]+)"))
      check_contains(help[line[1]], {flag.str(1)});
  }
  for (const std::smatch& flag : matches(help["train"], " (--[a-z-]+)")) {
    INFO(flag.str(1));
    CHECK(manual.find(flag.str(1)) != std::string::npos);
  }
}

TEST_CASE("each page's commands run in turn, on tiny stand-ins for its models and data") {
  for (const auto& [path, text] : read_pages()) {
    if (path.filename() == "gpu.md") continue;
    std::istringstream lines(std::regex_replace(text, std::regex("\\\\\n"), ""));
    std::string language, commands, options;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("```")) {
        language = line.substr(3);
      } else if (language == "toml") {
        options += line + "\n";
      } else if (language == "sh") {
        for (const std::smatch& command : matches(line, "sherd (?:-- )?([a-z]+( .*)?)$"))
          commands += "sherd " + command.str(1) + "\n";
      }
    }
    if (commands.empty()) continue;
    const TempFolder folder;
    folder.write("tune.toml", options);
    folder.write("tokenizer.json", tokenizer_json(Style::gpt2).dump());
    const Finished run = run_process({"bash", "tests/docs/stand_ins.sh", folder.write("commands", commands)});
    INFO(path << ":\n" << run.err);
    CHECK(run.status == 0);
  }
}

}  // namespace
}  // namespace sherd::test
