#pragma once

#include <map>
#include <string>

#include "runtime/communicator.h"

namespace sherd {

/// Throws an `InputError` on every rank unless all have the same values by the same names. It lists each name
/// that differs, with what each rank has. `subject` is a plural, such as "settings". Collective.
void require_agreement(Communicator& communicator, std::string_view subject,
                       const std::map<std::string, std::string>& values);

}  // namespace sherd
