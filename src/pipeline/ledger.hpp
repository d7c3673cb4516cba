/// Accounts for all that a source holds. A reader takes what it knows, so without this, what it does not know would be
/// left behind without a word.
#pragma once

#include <array>

#include "model/checkpoint.hpp"
#include "source/read_options.hpp"
#include "source/source.hpp"

namespace reshard {

struct Ledger {
  struct Total {
    int64_t count = 0;
    int64_t bytes = 0;
  };

  std::array<Total, 5> records;  ///< By their `Fate`.
  Total unasked_records;         ///< Of parts that were not asked for, as far as their files were opened.
  Total read_files;
  Total carried_files;
  Total dropped_files;
  std::vector<std::string> dropped_names;  ///< Of those files, and of folders that were not entered.
  /// For each file, a hash of its records that no tensor of the checkpoint points to.
  std::map<std::string, uint64_t> set_aside;

  [[nodiscard]] const Total& of(Fate fate) const { return records.at(static_cast<size_t>(fate)); }
};

/// Collective. Gives a fate to each record from `first` on, and to each file. Throws, and names the tensor, if a record
/// has none. Files that are left behind are named in the checkpoint's notes.
[[nodiscard]] Ledger account_for(Checkpoint& checkpoint, Source& source, RecordId first, Parts parts);

[[nodiscard]] Value to_value(const Ledger& ledger);

}  // namespace reshard
