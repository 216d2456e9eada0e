#pragma once

#include <fmt/format.h>

#include <stdexcept>

namespace sherd {

/// Anything that sherd reports.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong flag, file or setting: something the person who started the job can mend.
class InputError : public Error {
 public:
  using Error::Error;
};

/// Throws a `Kind` with a formatted message.
template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::vformat(message.str, fmt::make_format_args(args...)));
}

/// Throws a `Kind` with a formatted message unless `holds`.
template <class Kind = Error, class... Args>
void require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) [[unlikely]] {
    fail<Kind>(message, std::forward<Args>(args)...);
  }
}

}  // namespace sherd
