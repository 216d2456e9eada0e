#include "runtime/printable.h"

#include "tests/support/testing.h"

namespace sherd::test {
namespace {

TEST_CASE("no control character but the tab and the line feed is printable") {
  for (int code = 0; code < 0xA0; ++code) {
    const std::string character = (code < 0x80 ? "" : "\xC2") + std::string(1, static_cast<char>(code));
    const bool stays = code == '\t' || code == '\n' || (code >= ' ' && code < 0x7F);
    INFO(code);
    CHECK(printable("a" + character + "z") == "a" + (stays ? character : "?") + "z");
  }
  CHECK(printable("\x1B[2J \x1B]0;title\a \u009B31m") == "?[2J ?]0;title? ?31m");
}

TEST_CASE("other UTF-8 stays, also where its bytes look like control characters") {
  const std::string text = "\uFEFF \u00A0 \u00DB \u201C \U0001F600 \"\\u001b\"";
  CHECK(printable(text) == text);
}

TEST_CASE("bytes that are not UTF-8 are replaced") {
  CHECK(printable("\x9B[2J") == "\uFFFD[2J");      // a control character of eight bits
  CHECK(printable("\xC0\x9B") == "\uFFFD\uFFFD");  // an escape that is encoded too long
  CHECK(printable("\xC2\x1B") == "\uFFFD?");       // one inside a sequence
  CHECK(printable("cut \xE2\x80") == "cut \uFFFD");
}

}  // namespace
}  // namespace sherd::test
