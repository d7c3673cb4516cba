/// What the variables of mpirun, srun, Hydra's mpiexec and Cray's PALS say of this process.
#pragma once

#include <cstdint>
#include <string>

namespace reshard {

struct Launcher {
  bool offers_mpi = false;
  bool is_alone = false;  ///< It says that this is its only task.
  std::int64_t rank = 0;
  std::int64_t least_tasks = 1;
  std::string evidence;  ///< The variable that shows so many, with its value.
};

[[nodiscard]] Launcher find_launcher();

}  // namespace reshard
