/// What the variables of mpirun, srun, Hydra's mpiexec and Cray's PALS say of this process.
#pragma once

#include <cstdint>
#include <string>

namespace reshard {

enum class MpiFamily : std::uint8_t { open_mpi, mpich };

struct Launcher {
  MpiFamily family = MpiFamily::open_mpi;  ///< The one whose libraries usually understand it.
  bool offers_mpi = false;
  bool is_alone = false;  ///< It says that this is its only task.
  std::int64_t rank = 0;
  std::int64_t least_tasks = 1;
  std::string evidence;  ///< The variable that shows so many, with its value.
};

[[nodiscard]] Launcher find_launcher();

}  // namespace reshard
