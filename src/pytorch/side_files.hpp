/// The small files that trainers save beside the tensors, and that travel unchanged.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"
#include "trainer/names.hpp"

namespace reshard {

/// Makes a file travel with the checkpoint, under `name`.
void add_side_file(Checkpoint& checkpoint, Source& source, const SourceFile& file, std::string name);

/// Adds or replaces a side file of our own making.
void set_side_text(Checkpoint& checkpoint, Catalog& catalog, const std::string& name, std::string_view text);

/// Python's json refuses a file that has one.
void drop_byte_order_mark(Checkpoint& checkpoint, Catalog& catalog, std::string_view name);

/// Adds those of the source's top files that no reader has used, and that are known by name or listed in its manifest.
void take_side_files(Checkpoint& checkpoint, Source& source);

/// Adds all the rest of a model folder that is neither weights nor the state of a training. `notes` names what it
/// leaves that the model might need.
void take_other_files(Checkpoint& checkpoint, Source& source, Notes& notes);

/// Smaller ones are read with the metadata, so that they can be parsed and count in the fingerprint.
[[nodiscard]] inline int64_t largest_side_file_in_memory(const std::string& name) {
  return name.starts_with("config.") || name == "adapter_config.json" ? 16 * mib : 64 * kib;
}

}  // namespace reshard
