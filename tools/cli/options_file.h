#pragma once

#include "tools/cli/command_line.h"

// Flags as TOML. Only options_file.cc includes toml++.
namespace sherd {

/// One key of an options file.
struct FileOption {
  /// As the flag has it, with hyphens.
  std::string name;
  /// The file, the line and the key, for errors.
  std::string place;
  /// As they would stand on a command line.
  std::vector<std::string> values;
  bool is_list = false;
};

/// In the order of the file.
std::vector<FileOption> read_options_file(const Path& path);

/// Moves a flag's value from and to TOML.
struct OptionBinding {
  FlagList::Target target;
  Check check;
  /// For a switch that sets its target to false.
  bool is_negated = false;

  void assign(const FileOption& option) const;
  /// Empty if the flag has no value, or one that TOML cannot hold.
  std::string toml() const;
};

}  // namespace sherd
