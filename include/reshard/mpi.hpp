/// For callers that have MPI.
#pragma once

#include <mpi.h>

#include "reshard/reshard.hpp"

namespace reshard {

/// reshard talks on a duplicate, so its messages never meet the caller's.
[[nodiscard]] inline Communicator communicator(MPI_Comm ranks) { return {MPI_Comm_c2f(ranks)}; }

}  // namespace reshard
