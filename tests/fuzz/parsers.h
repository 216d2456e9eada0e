#pragma once

#include <string>
#include <string_view>

namespace sherd::test {

/// Gives the bytes to a parser, as a file of its format, and uses what it read. The parsers are named as the
/// folders of inputs/ are. Anything but a return or an `InputError` is a fault. The thread needs a rank.
void parse_as(const std::string& parser, std::string_view bytes);

}  // namespace sherd::test
