#pragma once

#include <cstdint>
#include <exception>
#include <string>

namespace sherd {

/// Text from users' files or from a model, made safe for a terminal or a log: valid UTF-8, with a question
/// mark for each control character but the tab and the line feed.
std::string printable(const std::string& bytes);

/// What it says, or plainer words for a failure to allocate.
const char* message_of(const std::exception& error);

/// Writes "error: " and the printable message to standard error.
void print_error(const std::string& message);

/// As in "12.5 MiB".
std::string describe_bytes(int64_t bytes);

}  // namespace sherd
