#pragma once

#include "tools/cli/flags.h"

namespace sherd {

/// Each comes from the command line, or else from --config, or else from the run that is resumed.
Flags read_train_flags(CommandLine& line);

std::vector<Setting> settings_of(Flags flags);
/// TOML that, as --config, repeats the run from any folder.
std::string options_file_for(Flags flags);

}  // namespace sherd
