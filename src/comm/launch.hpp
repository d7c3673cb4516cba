/// Finds out how the program was started, and joins the other ranks if there are any.
#pragma once

#include <memory>
#include <string>

#include "comm/group.hpp"

namespace reshard {

/// As one of several tasks, or if the caller `insists`, initialises MPI and returns all its ranks; MPI is finalised
/// when the group is destroyed. Otherwise returns a lone group and leaves MPI alone, since a singleton `MPI_Init` is
/// slow and can abort. Throws if a launcher has started several copies that cannot find each other.
[[nodiscard]] std::unique_ptr<Group> join_launched_ranks(bool insists = false);

/// The ranks of a caller's communicator, by its Fortran handle. Throws unless the caller has initialised MPI.
[[nodiscard]] std::unique_ptr<Group> borrow_ranks(int communicator);

/// The first line of the description of the MPI library that a job would use, or words that say there is none.
[[nodiscard]] std::string mpi_library_version();

}  // namespace reshard
