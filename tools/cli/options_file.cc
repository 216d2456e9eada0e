#include "tools/cli/options_file.h"

#include <toml++/toml.h>
#include <algorithm>
#include <charconv>
#include <map>
#include <sstream>

#include "runtime/error.h"

namespace sherd {
namespace {

constexpr int64_t kMostBytes = int64_t{16} << 20;
constexpr int64_t kMostDots = 1000;

/// Of the comment or string that `text` begins with.
size_t length_of_quoted(std::string_view text) {
  const char quote = text.front();
  if (quote == '#') return std::min(text.find('\n'), text.size());
  const std::string three(3, quote);
  const std::string_view mark = std::string_view(three).substr(0, text.starts_with(three) ? 3 : 1);
  size_t at = mark.size();
  while (at < text.size() && !text.substr(at).starts_with(mark))
    at += quote == '"' && text[at] == '\\' ? 2 : 1;
  // A long string may end in quotes of its own.
  return std::min(mark.size() == 1 ? at + 1 : text.find_first_not_of(quote, at), text.size());
}

/// Those outside strings and comments. Each may open a table, and toml++ recurses into them without a limit.
int64_t count_bare_dots(std::string_view text) {
  int64_t dots = 0;
  while (!text.empty()) {
    const char next = text.front();
    dots += next == '.' ? 1 : 0;
    text.remove_prefix(next == '"' || next == '\'' || next == '#' ? length_of_quoted(text) : 1);
  }
  return dots;
}

std::string as_word(const toml::node& node, const std::string& place) {
  if (const auto* const text = node.as_string()) {
    require<InputError>(text->get().find('\0') == std::string::npos, "{} has a zero byte", place);
    return text->get();
  }
  if (const auto* const whole = node.as_integer()) return fmt::format("{}", whole->get());
  if (const auto* const number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* const truth = node.as_boolean()) return fmt::format("{}", truth->get());
  fail<InputError>("{} must be a string, a number, true or false, or a list of strings{}", place,
                   node.is_table() ? ": options stand in no [table]" : "");
}

toml::table parse_toml(const Path& path) try {
  const InputFile file(path);
  require<InputError>(file.size() <= kMostBytes, "{} has {} bytes, and the limit for options is {}",
                      path.string(), file.size(), kMostBytes);
  const std::string text = file.read_text(0, file.size());
  require<InputError>(count_bare_dots(text) <= kMostDots, "{} has more than {} dots outside its strings",
                      path.string(), kMostDots);
  return toml::parse(text);
} catch (const toml::parse_error& error) {
  fail<InputError>("{}, line {}, is not valid TOML: {}", path.string(), error.source().begin.line,
                   error.description());
}

// A word has passed its flag's check by the time that it is stored.
void store(const std::string& word, std::string& value) { value = word; }
void store(const std::string& word, std::vector<std::string>& values) { values.push_back(word); }
template <class Number>
void store(const std::string& word, Number& value) {
  std::from_chars(word.data(), word.data() + word.size(), value);
}
template <class T>
void store(const std::string& word, std::optional<T>& value) {
  store(word, value.emplace());
}

// A value that fails the flag's check, such as no threads or an empty path, stands for "not given".
std::string to_toml(std::string text, const Check& check) try {
  if (!check.fault(text).empty()) return "";
  std::ostringstream quoted;
  quoted << toml::toml_formatter(toml::value<std::string>(text), toml::format_flags::allow_unicode_strings);
  return toml::parse("key = " + quoted.str())["key"] == text ? quoted.str() : "";
} catch (const toml::parse_error&) {
  return "";  // it is not UTF-8
}
template <class Number>
std::string to_toml(Number value, const Check& check) {
  std::string text = fmt::format("{}", value);
  if (!check.fault(text).empty()) return "";
  if constexpr (std::is_unsigned_v<Number>) {
    if (value > INT64_MAX) return '"' + text + '"';
  }
  return text;
}
template <class T>
std::string to_toml(const std::optional<T>& value, const Check& check) {
  return value ? to_toml(*value, check) : "";
}
std::string to_toml(const std::vector<std::string>& values, const Check& check) {
  std::string list;
  for (const std::string& value : values) {
    const std::string item = to_toml(value, check);
    if (item.empty()) return "";
    list += (list.empty() ? "[" : ", ") + item;
  }
  return list.empty() ? "" : list + "]";
}

}  // namespace

std::vector<FileOption> read_options_file(const Path& path) {
  std::map<int64_t, FileOption> by_line;
  for (const auto& [key, node] : parse_toml(path)) {
    const int64_t line = key.source().begin.line;
    FileOption& option = by_line[line];
    option = {std::string(key.str()),
              fmt::format("{}, line {}: {}", path.string(), line, key.str()),
              {},
              node.is_array()};
    std::ranges::replace(option.name, '_', '-');
    if (option.is_list) {
      for (const toml::node& item : *node.as_array()) option.values.push_back(as_word(item, option.place));
    } else {
      option.values.push_back(as_word(node, option.place));
    }
  }
  std::vector<FileOption> options;
  options.reserve(by_line.size());
  for (auto& [line, option] : by_line) options.push_back(std::move(option));
  return options;
}

void OptionBinding::assign(const FileOption& option) const {
  require<InputError>(!option.is_list || std::holds_alternative<std::vector<std::string>*>(target),
                      "{} takes one value, not a list", option.place);
  for (std::string word : option.values) {
    std::visit(
        [&]<class T>(T* value) {
          if constexpr (std::is_same_v<T, bool>) {
            require<InputError>(word == "true" || word == "false", "{} must be true or false", option.place);
            *value = (word == "true") != is_negated;
          } else {
            const std::string fault = check.fault(word);
            require<InputError>(fault.empty(), "{}: {}", option.place, fault);
            store(word, *value);
          }
        },
        target);
  }
}

std::string OptionBinding::toml() const {
  return std::visit(
      [&]<class T>(const T* value) -> std::string {
        if constexpr (std::is_same_v<T, bool>) {
          return *value != is_negated ? "true" : "false";
        } else {
          return to_toml(*value, check);
        }
      },
      target);
}

}  // namespace sherd
