/// Finds out, with the readers themselves, whether what would stay in a folder spoils the checkpoint that goes there.
#pragma once

#include "pipeline/conversion.hpp"
#include "pipeline/destination_view.hpp"

namespace reshard {

/// Files or folders that a reader or a loader would take in place of the output, or for a part of it.
struct Rival {
  std::vector<std::string> names;
  std::string kind;         ///< "a checkpoint in the format dcp", or the like.
  bool is_in_front = true;  ///< reshard would read it, and not the output.
  bool may_stay = false;    ///< As an export may beside a training layout.
};

class RivalSearch {
 public:
  /// `output` has the names of all the output's files.
  RivalSearch(const Workspace& workspace, const DestinationView& view, const Conversion& conversion,
              const std::set<std::string>& output)
      : workspace_(workspace), view_(view), conversion_(conversion), output_(output) {}

  /// Among the files that are neither the output's nor `going`.
  [[nodiscard]] std::optional<Rival> find(const Place& place, const std::set<std::string>& going) const;

  /// The files of the checkpoint that the folder reads as now, but for the model's config and tokenizer. Empty if it
  /// holds none that opens, or if that is one step of a run.
  [[nodiscard]] std::vector<std::string> occupant_of(const Place& place) const;

 private:
  bool hide(const std::string& folder, const Place& place, const std::set<std::string>& going,
            std::set<std::string>& hidden) const;
  [[nodiscard]] std::optional<Rival> find_by_name(const Place& place, const std::set<std::string>& going) const;
  [[nodiscard]] std::optional<Rival> find_by_reading(const Place& place, const std::set<std::string>& hidden) const;
  [[nodiscard]] bool is_own_pointer(const std::string& name) const;
  [[nodiscard]] bool lies_among_steps(const Place& place) const;

  const Workspace& workspace_;
  const DestinationView& view_;
  const Conversion& conversion_;
  const std::set<std::string>& output_;
};

}  // namespace reshard
