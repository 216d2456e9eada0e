#pragma once

#include <vector>

#include "runtime/communicator.h"
#include "runtime/file.h"

namespace sherd {

/// Each rank reads only its share of the data, so a host with a stale copy would go unnoticed. This throws an
/// `InputError` unless all ranks see files of the same sizes and contents. Of more than 16 MiB, it compares
/// an even sample of that size. Collective.
void require_same_files(Communicator& communicator, const std::vector<Path>& files);

}  // namespace sherd
