/// `reshard.json`, which every output holds. docs/manifest.md specifies it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/note.hpp"
#include "model/value.hpp"

namespace reshard {

inline constexpr std::string_view manifest_name = "reshard.json";

struct Manifest {
  struct File {
    std::string name;
    int64_t size = 0;
    uint32_t crc = 0;
    bool side = false;  ///< Copied along, and the user's to edit or delete.
    bool operator==(const File&) const = default;
  };

  std::string format;
  int shards = 1;
  std::string source_format;
  int source_shards = 1;
  std::optional<int64_t> step;
  std::string fingerprint;
  Value options = Value::dict();
  std::string folder;  ///< Where the manifest lies. Here the names of files start with that; in the JSON they do not.
  std::vector<File> files;
  std::vector<std::pair<std::string, std::string>> tied;  ///< Each further name of a tied weight, and its first.
  Notes notes;                                            ///< Written, but not read back.

  Value ledger;  ///< The same.

  std::map<std::string, size_t, std::less<>> positions;  ///< Of the files, by their names.

  void add(File file);
  [[nodiscard]] const File* find(std::string_view name) const;
};

[[nodiscard]] Value to_value(const Notes& notes);
[[nodiscard]] Value to_value(const Manifest& manifest);

/// Throws on a later version, and on a file name that leads outside the folder. Without a `folder`, files that lie
/// beside the manifest's folder are left out.
[[nodiscard]] Manifest parse_manifest(std::string_view json, const std::string& folder = "");

}  // namespace reshard
