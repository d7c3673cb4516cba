/// A DCP folder may have a million archives of one tensor each, and those of like tensors differ only in their data and
/// in a few checksums. So one of each kind is parsed, and the others are compared with it.
#pragma once

#include <optional>

#include "codec/torch_archive.hpp"

namespace reshard {

class ArchiveTwin {
 public:
  /// `storage` is the one record of the archive, which has been read. Nothing if it is not as torch writes them.
  [[nodiscard]] static std::optional<ArchiveTwin> of(const Window& archive, const Record& storage);

  /// The record of another archive, if parsing that would give the same in all else.
  [[nodiscard]] std::optional<Record> storage_of(const Window& archive) const;

 private:
  std::string front_;  ///< All before the data.
  std::string back_;   ///< All after it, with zeros where archives differ.
  int64_t data_bytes_ = 0;
  std::vector<size_t> crcs_;  ///< The places in `back_` that have the data's CRC.
  std::vector<Range> varying_;
};

}  // namespace reshard
