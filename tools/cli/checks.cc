#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "tools/cli/command_line.h"

namespace sherd {
namespace {

/// Plain decimal numbers only: CLI11 alone would read 010 as eight, let NaN through, and take "" as not
/// given.
template <class T>
Check number_between(T least, T most) {
  return {[=](std::string& text) -> std::string {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || !(value >= least && value <= most)) {
      return fmt::format("{:?} is not a {}number from {} to {}", text, std::is_integral_v<T> ? "whole " : "",
                         least, most);
    }
    text = fmt::format("{}", value);
    return "";
  }};
}

}  // namespace

Check count_from(int64_t least, int64_t most) { return number_between(least, most); }
Check any_uint64() { return number_between<uint64_t>(0, UINT64_MAX); }
Check from_to(double least, double most) { return number_between(least, most); }
Check not_negative() { return from_to(0, 1e6); }

Check byte_size() {
  const auto fault = [](std::string& text) -> std::string {
    const std::map<std::string_view, double> units{
        {"", 1},         {"KB", 1e3},     {"MB", 1e6},    {"GB", 1e9},   {"TB", 1e12},
        {"K", 0x1p10},   {"M", 0x1p20},   {"G", 0x1p30},  {"T", 0x1p40}, {"KiB", 0x1p10},
        {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    double number = 0;
    const char* const end = text.data() + text.size();
    const auto unit = units.find({std::from_chars(text.data(), end, number).ptr, end});
    const double bytes = unit != units.end() ? number * unit->second : 0;
    if (bytes >= 1 && bytes <= 0x1p60) {
      text = std::to_string(static_cast<int64_t>(bytes));
      return "";
    }
    return fmt::format("{:?} is not a size such as 80GiB or 500MB", text);
  };
  return {fault, "SIZE"};
}

Check one_of(std::vector<std::string> choices) {
  const std::string listed = fmt::format("{{{}}}", fmt::join(choices, ","));
  return {[listed, choices = std::move(choices)](const std::string& text) {
            return std::ranges::count(choices, text) > 0 ? "" : fmt::format("{} not in {}", text, listed);
          },
          listed};
}

Check not_empty() {
  return {[](const std::string& text) { return text.empty() ? "the value is empty" : ""; }};
}

Check any_text() {
  return {[](const std::string&) { return ""; }};
}

}  // namespace sherd
