/// The values of one tree's folder by their keys, whether they are plain files or lie in an OCDBT database.
#pragma once

#include "codec/ocdbt.hpp"
#include "source/source.hpp"

namespace reshard::orbax {

struct Stored {
  const SourceFile* file = nullptr;  ///< Null for a value that came with the database's nodes.
  Range range;
  std::string_view bytes;  ///< Then, all of the value. `range` counts in that.

  [[nodiscard]] Stored part(Range inner) const {
    return {file, {range.begin + inner.begin, range.begin + inner.end}, bytes};
  }
};

class Store {
 public:
  Store(Source& source, std::string folder, bool is_database);

  [[nodiscard]] std::optional<Stored> find(const std::string& key);
  /// All of some small values.
  [[nodiscard]] std::vector<std::string> read(const std::vector<Stored>& values);
  /// The database's arrays that are none of these. A plain folder's are noticed as files that nothing has used.
  [[nodiscard]] std::vector<std::string> arrays_beside(const std::set<std::string>& names) const;
  [[nodiscard]] RecordId add_record(const Stored& value);

 private:
  void read_database();
  [[nodiscard]] Stored in_file(const std::string& name, Range range);

  Source& source_;
  std::string folder_;
  bool is_database_;
  std::unordered_map<std::string, ocdbt::Entry> entries_;
};

/// Counts all the files of a folder, and of those below it, as parts of the checkpoint.
void use_all_in(Source& source, const std::string& folder, int depth);

}  // namespace reshard::orbax
