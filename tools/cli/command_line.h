#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/file.h"

// Declaring and reading flags. Only command_line.cc includes CLI11, which is slow to compile.
namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace sherd {

/// What a flag's value must be.
struct Check {
  /// Returns what is wrong with the text, or "". It may rewrite the text in its plainest form.
  std::function<std::string(std::string&)> fault;
  /// For --help.
  std::string description;
};

/// A whole number in plain decimals.
Check count_from(int64_t least, int64_t most = int64_t{1} << 30);
Check any_uint64();
/// A number, which may have a fraction or an exponent.
Check from_to(double least, double most);
Check not_negative();
/// Such as 80GiB or 1.5GB, which it rewrites as a count of bytes.
Check byte_size();
Check one_of(std::vector<std::string> choices);
Check not_empty();
Check any_text();

/// A flag that has been declared.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  void require() const;
  void exclude(Flag other) const;

 private:
  CLI::Option* option_;
};

class CommandLine;

/// Declares flags under one heading of --help.
class FlagList {
 public:
  /// Where a flag's value goes. It keeps what it held unless the flag is given.
  using Target =
      std::variant<bool*, int*, int64_t*, uint64_t*, double*, std::string*, std::optional<int64_t>*,
                   std::optional<double>*, std::optional<std::string>*, std::vector<std::string>*>;

  template <class T>
  Flag add(const std::string& name, T& value, const Check& check, const std::string& help) const {
    return add_option(name, &value, check, help);
  }
  /// A switch. A name like "!--no-x" sets `value` to false.
  Flag add(const std::string& name, bool& value, const std::string& help) const;

 private:
  friend class CommandLine;
  FlagList(CommandLine& line, std::string heading) : line_(line), heading_(std::move(heading)) {}
  Flag add_option(const std::string& name, Target target, const Check& check, const std::string& help) const;

  CommandLine& line_;
  std::string heading_;
};

class Subcommand;

/// Thrown by a command to end the program with a status, and with no error.
struct Exit : std::exception {
  explicit Exit(int exit_status) : status(exit_status) {}
  int status;
};

/// Throws if what has been printed cannot be written, as to a full disk.
void flush_output();

/// A flag as an options file has it.
struct Setting {
  /// Without the dashes.
  std::string name;
  /// Its heading in --help.
  std::string heading;
  /// In TOML. Empty if the flag has no value, or one that TOML cannot hold.
  std::string value;
};

/// The words after `sherd COMMAND`.
class CommandLine {
 public:
  /// With no words, for reading the `settings` of other values.
  CommandLine();
  CommandLine(const Subcommand& command, std::span<const char* const> words);
  ~CommandLine();

  FlagList group(std::string heading);
  /// Fills in the flags that have been declared. After --help it ends the command instead.
  void parse();
  /// Fills in, from a TOML file, those of the `wanted` flags that have not been given yet.
  void read_options(const Path& file, const std::function<bool(const Setting&)>& wanted);
  /// Every flag, with the value that it has now.
  std::vector<Setting> settings() const;

 private:
  friend class FlagList;
  struct Declared;

  std::vector<Declared> flags_;
  std::unique_ptr<CLI::App> app_;
  std::span<const char* const> words_;
};

/// One of sherd's commands. Defining one at namespace scope adds it to the program.
class Subcommand {
 public:
  /// `body` declares the command's flags, parses them and does the work.
  Subcommand(const char* name, const char* summary, const char* examples,
             void (*body)(CommandLine&)) noexcept;
  Subcommand(const Subcommand&) = delete;
  Subcommand& operator=(const Subcommand&) = delete;

  /// Runs the command that the program's arguments name, and returns its exit status.
  static int run(std::span<const char* const> arguments);

 private:
  friend class CommandLine;
  const char* name_;
  const char* summary_;
  const char* examples_;
  void (*body_)(CommandLine&);
  const Subcommand* next_;
};

}  // namespace sherd
