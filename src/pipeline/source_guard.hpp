/// Tells which files of a destination belong to the source, or to the template, and so are never removed or replaced.
#pragma once

#include "pipeline/conversion.hpp"
#include "pipeline/destination_view.hpp"

namespace reshard {

/// It goes by the identity of files, so no link or second mount point hides one.
class SourceGuard {
 public:
  SourceGuard(const DestinationView& view, Storage& source_storage, const Conversion& conversion);

  /// Whether this run reads the file.
  [[nodiscard]] bool is_read(const std::string& name) const;
  /// Whether it does that, or the file lies anywhere under a folder that was named as the source or its run. An earlier
  /// output that was written into that folder is no part of the source, unless the source links to it.
  [[nodiscard]] bool is_of_source(const std::string& name, bool is_earlier_output) const;

 private:
  [[nodiscard]] bool lies_in_run(const std::string& folder) const;
  void walk(const std::string& folder, bool is_linked, std::set<std::string>& seen) const;

  const DestinationView& view_;
  Storage& source_storage_;
  std::vector<std::string> roots_;
  std::set<std::string> runs_;  ///< Their identities.
  std::multimap<int64_t, const SourceFile*> read_by_size_;
  /// For each file under the roots, whether a link leads to it. It is made on first use.
  mutable std::optional<std::map<std::string, bool>> under_roots_;
};

}  // namespace reshard
