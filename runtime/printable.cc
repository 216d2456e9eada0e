#include "runtime/printable.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "runtime/json.h"

namespace sherd {

std::string printable(const std::string& bytes) {
  // The JSON library knows how to replace invalid UTF-8.
  const auto valid =
      Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  std::string text;
  for (const unsigned char c : valid) {
    if (text.ends_with('\xC2') && c < 0xA0) {
      text.back() = '?';  // U+0080 to U+009F, of which some begin escape sequences too
    } else {
      text += (c < ' ' && c != '\n' && c != '\t') || c == 0x7F ? '?' : static_cast<char>(c);
    }
  }
  return text;
}

const char* message_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory on the host" : error.what();
}

void print_error(const std::string& message) {
  std::fflush(stdout);
  std::fputs(("error: " + printable(message) + "\n").c_str(), stderr);
}

std::string describe_bytes(int64_t bytes) {
  auto size = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (size < 1000) return fmt::format("{:.1f} {}", size, unit);
    size /= 1024;
  }
  return fmt::format("{:.1f} TiB", size);
}

}  // namespace sherd
