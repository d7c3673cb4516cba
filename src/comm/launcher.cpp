#include "comm/launcher.hpp"

#include <array>

#include "base/process.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

struct Variables {
  MpiFamily family;
  const char* rank;
  const char* tasks;
  const char* tasks_on_node = "";
};

/// A launcher inside a Slurm step passes the step's variables on, so its own go first. SLURM_PROCID proves nothing,
/// since a batch script has it too.
constexpr std::array launchers{
    Variables{MpiFamily::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    Variables{MpiFamily::mpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    Variables{MpiFamily::mpich, "PMI_ID", "", "MPI_LOCALNRANKS"},
    Variables{MpiFamily::mpich, "PALS_RANKID", "", "PALS_LOCAL_SIZE"},
    Variables{MpiFamily::open_mpi, "PMIX_RANK", ""},
};

}  // namespace

Launcher find_launcher() {
  Launcher launcher;
  const auto count = [&](const char* name, std::int64_t more = 0) {
    const std::optional<std::int64_t> number = parse_count(environment(name));
    if (number && *number >= launcher.least_tasks + 1 - more && *number < INT32_MAX) {
      launcher.least_tasks = *number + more;
      launcher.evidence = fmt::format("{}={}", name, *number);
    }
    return number;
  };
  std::optional<std::int64_t> tasks;
  for (const Variables& names : launchers) {
    if (environment(names.rank).empty() && environment(names.tasks).empty()) continue;
    launcher.offers_mpi = true;
    launcher.family = names.family;
    tasks = count(names.tasks);
    launcher.rank = count(names.rank, 1).value_or(0);
    count(names.tasks_on_node);
    break;
  }
  // Hydra starts its helpers with srun, one on each node.
  if (!tasks && environment("PMI_ID").empty()) tasks = count("SLURM_STEP_NUM_TASKS");
  launcher.is_alone = tasks == 1 && launcher.least_tasks == 1;
  return launcher;
}

}  // namespace reshard
