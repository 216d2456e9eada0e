#pragma once

#include <memory>

#include "runtime/transport.h"

namespace sherd {

/// Exchanges by non-blocking MPI collectives, across any hosts.
std::unique_ptr<Transport> make_message_transport(int rank, int size);

/// Exchanges through a small MPI shared-memory window, on one host. Collective.
std::unique_ptr<Transport> make_window_transport(int rank, int size);
bool has_room_for_window(int size);

}  // namespace sherd
