/// Tells one source from another without reading its bulk data.
#pragma once

#include <string>

#include "model/checkpoint.hpp"

namespace reshard {

struct Fingerprint {
  std::string without_other_files;  ///< As a release had it that left those of a model folder behind.
  bool is_partial = false;          ///< Some bytes have no checksum, if only those of a large side file.
  std::string text;
  int64_t unchecked_bytes = 0;  ///< Of tensors that have no checksum, and whose values therefore do not count in it.
};

/// Rests on names, shapes, places within files, stored checksums and the state. It does not depend on where the source
/// lies, on what lies beside it, or on the ranks that opened it.
[[nodiscard]] Fingerprint fingerprint_of(const Checkpoint& checkpoint, const Catalog& catalog);

}  // namespace reshard
