/// The files that `--config` names.
#pragma once

#include "formats/format.hpp"

namespace reshard {

struct GivenConfig {
  std::vector<SideFile> files;  ///< Those that describe the model or its adapter.
  family::Outline outline;      ///< For an export, that of the weights in the folder.
};

/// Collective. Nothing for an empty path. An export takes all of a model folder but its weights. With `adapter`,
/// the config is that in the sub-folder of this name, if there is one, as peft saves further adapters.
[[nodiscard]] GivenConfig read_given_config(Inputs& inputs, const std::string& path, const Writer& writer, Notes& notes,
                                            const std::string& adapter = "");

/// In the place of those that have their names.
void put_side_files(Checkpoint& checkpoint, std::span<const SideFile> files);

}  // namespace reshard
