/// Makes a site's files ready to be written: afresh, or as an interrupted run has left them.
#pragma once

#include "pipeline/site.hpp"
#include "run/staging.hpp"

namespace reshard {

struct Beginning {
  std::string folder;
  std::string journal_folder;
  JournalHead head;
  std::vector<size_t> numbers;  ///< In the layout, of the head's files.
  Progress earlier;
  bool follows_another = false;  ///< An unfinished run was found there, whether or not its work is of use.

  auto fields() { return std::tie(folder, journal_folder, head, numbers, earlier, follows_another); }
};

/// Whether an interrupted run has left its work for this very output there.
[[nodiscard]] bool is_of_same_conversion(const Site& site, const Staging& staging);

/// Collective. `staging` is the leader's, and null elsewhere and where no file is chosen. If an earlier run's work
/// cannot be used, a note says why.
[[nodiscard]] Beginning begin_or_resume(const Site& site, const std::vector<bool>& chosen, Staging* staging,
                                        Notes& notes);

}  // namespace reshard
