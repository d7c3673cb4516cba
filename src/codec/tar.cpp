#include "codec/tar.hpp"

#include <filesystem>
#include <map>
#include <numeric>

#include <archive_entry.h>

#include "base/text.hpp"
#include "codec/archive_stream.hpp"

namespace reshard {
namespace {

constexpr int64_t block = 512;

std::string without_dot(std::string_view path) { return std::string(path.substr(path.starts_with("./") ? 2 : 0)); }

/// A link to a file of the archive is one more name for it. Links to folders and to logs are of no account.
void add_links(const std::map<std::string, std::string>& links, std::vector<TarMember>& members) {
  constexpr int most_hops = 40;
  std::map<std::string, Record> places;
  for (const auto& [name, place] : members) places.emplace(name, place);
  for (auto [name, target] : links) {
    for (int hops = 0; hops < most_hops && links.contains(target); ++hops) target = links.at(target);
    if (places.contains(target)) {
      members.push_back({name, places.at(target)});
    } else if (matches_glob("*.@(pt|pth|bin|ckpt|safetensors|distcp|metadata|h5|pkl|json|yaml|model)", name)) {
      throw input_error("has the link '{}' to '{}', which is not in the archive; pack it with 'tar --dereference'",
                        name, target);
    }
  }
}

std::string header_of(const std::string& name, int64_t size) {
  ensure(name.size() < 100, "a tar member's name to be short");
  std::string header(block, '\0');
  const auto put = [&](size_t offset, std::string_view text) { header.replace(offset, text.size(), text); };
  put(0, name);
  put(100, name.ends_with('/') ? "0000755" : "0000644");
  for (const size_t owner : {108, 116}) put(owner, "0000000");
  if (size < 8 * gib) {
    put(124, fmt::format("{:011o}", size));
  } else {  // GNU's form, which Python reads too: a marker, and the number in base 256.
    header[124] = '\x80';
    for (int byte = 0; byte < 8; ++byte) header[135 - byte] = static_cast<char>(size >> (8 * byte));
  }
  put(136, "00000000000");
  put(148, "        ");  // The checksum counts as spaces.
  put(156, name.ends_with('/') ? "5" : "0");
  put(257, "ustar");
  put(263, "00");
  const auto add = [](unsigned sum, char byte) { return sum + static_cast<unsigned char>(byte); };
  put(148, fmt::format("{:06o}{}", std::accumulate(header.begin(), header.end(), 0U, add), '\0'));
  return header;
}

}  // namespace

bool is_tar(const Window& file) { return file.length >= block && file.read(257, 5, "a tar header") == "ustar"; }

std::vector<TarMember> list_tar(const Window& file) {
  const ArchiveStream stream(file, block, "the tar archive",
                             [](archive* reader) { ::archive_read_support_format_tar(reader); });
  std::vector<TarMember> members;
  std::map<std::string, std::string> links;
  archive_entry* entry = nullptr;
  while (stream.check(::archive_read_next_header(stream.get(), &entry)) != ARCHIVE_EOF) {
    const char* path = ::archive_entry_pathname(entry);
    if (path == nullptr) continue;
    std::string name = without_dot(path);
    if (const char* target = ::archive_entry_hardlink(entry)) {
      links[name] = without_dot(target);
    } else if (const char* relative = ::archive_entry_symlink(entry)) {
      links[name] = (std::filesystem::path(name).parent_path() / relative).lexically_normal().string();
    }
    if (::archive_entry_filetype(entry) != AE_IFREG || links.contains(name)) continue;
    if (::archive_entry_sparse_count(entry) != 0)
      throw input_error("the tar member '{}' is sparse; unpack the archive first", name);
    const Window data = file.part(::archive_filter_bytes(stream.get(), 0), ::archive_entry_size(entry), "a tar member");
    members.push_back({std::move(name), data.record()});
  }
  add_links(links, members);
  return members;
}

void add_tar_member(FileContent& tar, const std::string& name, const std::function<void(FileContent&)>& describe) {
  FileContent alone;
  describe(alone);
  tar.add_bytes(header_of(name, alone.size()));
  describe(tar);
  tar.add_zeros(round_up(tar.size(), block) - tar.size());
}

void add_tar_folder(FileContent& tar, const std::string& name) { tar.add_bytes(header_of(name + "/", 0)); }

void finish_tar(FileContent& tar) { tar.add_zeros(2 * block); }

}  // namespace reshard
