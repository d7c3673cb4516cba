/// Tar archives, by offsets, so that their members are read in place.
///
///     for each member: a header of 512 bytes, then its data, padded to a multiple of 512; at the end, 1,024 zeros
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/layout.hpp"
#include "storage/input_files.hpp"

namespace reshard {

struct TarMember {
  std::string name;
  Record place;

  auto fields() { return std::tie(name, place); }
};

[[nodiscard]] bool is_tar(const Window& file);

/// The regular files. Throws if the archive is cut short.
[[nodiscard]] std::vector<TarMember> list_tar(const Window& file);

/// `describe` adds the member's content at the end of what it is given, and is called twice.
void add_tar_member(FileContent& tar, const std::string& name, const std::function<void(FileContent&)>& describe);
void add_tar_folder(FileContent& tar, const std::string& name);
void finish_tar(FileContent& tar);

}  // namespace reshard
