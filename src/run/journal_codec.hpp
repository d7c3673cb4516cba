/// The files of a journal, as docs/manifest.md specifies them. Each is one line of JSON and a line with its CRC-32.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "run/progress.hpp"

namespace reshard {

/// What a run set out to do. Another goes on from its journal only if the three hashes are equal.
struct JournalHead {
  struct File {
    std::string name;
    int64_t size = 0;
    std::string upload;  ///< In a bucket, its id. A small object has none.

    auto fields() { return std::tie(name, size, upload); }
  };

  std::string source;     ///< Of the source's fingerprint, and of the versions of its files.
  std::string options;    ///< Of those that shape the output.
  std::string layout;     ///< Of the files, their places, and the release that described them.
  std::string mark;       ///< Random. It tells this attempt's entries and objects from any others.
  bool is_ready = false;  ///< All the files or uploads have been made.
  std::vector<File> files;

  auto fields() { return std::tie(source, options, layout, mark, is_ready, files); }
};

[[nodiscard]] std::string encode(const JournalHead& head);
[[nodiscard]] std::string encode(const Progress& entry);

/// Nothing if the file is torn or malformed. Throws if a later release wrote it.
[[nodiscard]] std::optional<JournalHead> decode_head(std::string_view text);
[[nodiscard]] std::optional<Progress> decode_entry(std::string_view text);

}  // namespace reshard
