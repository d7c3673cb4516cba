/// One attempt at writing a site's files: from taking the lock, through resuming and running, to publishing.
#pragma once

#include "pipeline/outcome.hpp"
#include "pipeline/site.hpp"

namespace reshard {

struct WriteOrder {
  std::vector<bool> chosen;   ///< The files to write here. With none, this site only lends its source files.
  bool was_finished = false;  ///< The destination held this output when the run began.
};

/// Collective. Fills in the CRCs of the manifest's files, for those that any site has written.
/// After a failure that a later run could go on from, the finished blocks are kept, and the error says so.
void write_and_publish(const Site& site, const WriteOrder& order, Manifest& manifest, Outcome& outcome);

}  // namespace reshard
