/// The first stage: from the paths that a user gave to a checkpoint.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/checkpoint.hpp"
#include "pipeline/ledger.hpp"
#include "source/read_options.hpp"
#include "source/source.hpp"

namespace reshard {

struct SourceRequest {
  std::vector<std::string> paths;
  std::string format;  ///< Detected, if empty.
  ReadOptions read;
  Storage* storage = nullptr;  ///< If it is not the run's source storage.
  std::string run;             ///< The folder that the user named, if `paths` is one of its steps.
  /// Collective. Chooses a step if the one path is a run that has no pointer. Without it, such a run is refused.
  std::function<SourceRequest()> step_of_run;
  bool wants_training = false;  ///< Then a run is not taken for the model that its trainer has saved beside the steps.
};

struct Opened {
  std::unique_ptr<Source> source;  ///< Null for a checkpoint that is made up.
  Checkpoint checkpoint;
  Ledger ledger;
  bool takes_first_copy = false;
};

/// Collective. Reads metadata only. Throws if the source is in no known format, or is not whole.
[[nodiscard]] Opened open_checkpoint(Inputs& inputs, const SourceRequest& request);

/// The same, but nothing for a source in no known format.
[[nodiscard]] std::optional<Opened> try_to_open(Inputs& inputs, const SourceRequest& request);

/// The source's manifest, unless it belongs to some other output that lies in the same folder.
[[nodiscard]] const Manifest* manifest_of(Source& source);

}  // namespace reshard
