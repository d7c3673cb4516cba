/// Finds the machine's MPI library, and the plug-in for its ABI. Nothing links to MPI, so a lone process needs none.
#pragma once

#include <string>

#include "comm/launcher.hpp"
#include "comm/mpi_calls.h"

namespace reshard {

/// It stays loaded until the process ends.
struct MpiLibrary : ReshardMpi {
  std::string path;

  /// The first line of its own description.
  [[nodiscard]] std::string version() const;
};

/// The one that fits the launcher. Throws, and says what to install or to set, if there is none.
[[nodiscard]] MpiLibrary mpi_library_for(const Launcher& launcher);
/// The one that the calling program has loaded. Throws if there is none.
[[nodiscard]] MpiLibrary mpi_library_of_caller();

}  // namespace reshard
