#include "source/archived_folder.hpp"

#include <algorithm>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "codec/tar.hpp"
#include "codec/zip.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

void check_member(const ZipMember& member, const Window& content) {
  uint32_t crc = 0;
  for (int64_t at = 0; at < content.length; at += 4 * mib)
    crc = crc32_of(content.read(at, std::min(4 * mib, content.length - at), "a member"), crc);
  if (crc == member.crc) return;
  throw Error(ErrorKind::checksum, "",
              fmt::format("its member '{}' should have the CRC-32 {:08x}, but has {:08x}; restore it from a copy",
                          member.name, member.crc, crc));
}

/// None if it is a `torch.save` file.
std::vector<TarMember> list_zip(const Window& file) {
  const ZipReader zip(file);
  std::vector<TarMember> members;
  if (std::ranges::any_of(zip.members(),
                          [](const ZipMember& member) { return matches_glob("+([!/])/data.pkl", member.name); }))
    return members;
  for (const ZipMember& member : zip.members()) {
    if (member.name.ends_with('/')) continue;
    const Window content = zip.locate(member);
    check_member(member, content);
    members.push_back({member.name, content.record()});
  }
  return members;
}

std::vector<SourceFile> members_of(Source& source, const SourceFile& file) {
  std::vector<SourceFile> members;
  if (file.name.ends_with(".zip")) {
    const auto listings = source.probe({&file}, [](const SourceFile&, const Window& bytes) { return list_zip(bytes); });
    for (const auto& [name, place] : listings.front())
      members.push_back({place.file, name, fmt::format("{} ({})", file.path, name), place.length, place.base, true});
    return members;
  }
  for (const SourceFile* member : source.contents({&file})) members.push_back(*member);
  // Composer's own archives are read by its reader.
  const auto is_no_folder = [&](const SourceFile& member) {
    return member.name == file.name || matches_glob("@(composer_states.pt|mosaic_states.pt|deepspeed/*)", member.name);
  };
  return std::ranges::any_of(members, is_no_folder) ? std::vector<SourceFile>() : members;
}

}  // namespace

void enter_if_archived_folder(Source& source) {
  if (source.is_folder() || !source.roots().empty() || source.files().size() != 1) return;
  const SourceFile& file = *source.files().front();
  if (!matches_glob("*.@(zip|tar|tar.+([!.])|tgz|tbz2|txz)", file.name)) return;
  std::vector<SourceFile> members = members_of(source, file);
  for (const SourceFile& member : members) {
    if (!stays_inside(member.name))
      throw file_error(file.path, "has the member '{}', which would lie outside it", member.name);
  }
  std::erase_if(members,
                [](const SourceFile& member) { return std::ranges::any_of(split(member.name, '/'), is_litter); });
  if (members.empty()) return;

  std::string top = parent_of(members.front().name);
  for (const SourceFile& member : members) {
    while (!path_under(top, member.name)) top = parent_of(top);
  }
  for (SourceFile& member : members) member.name = *path_under(top, member.name);
  source.use(file);
  source.become_folder_of(std::move(members));
}

}  // namespace reshard
