#include "pipeline/diagnosis.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "pytorch/rank_files.hpp"
#include "storage/path.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

constexpr const char* downloads =
    "*.@(pt|pth|bin|ckpt|safetensors|distcp|tar|h5|metadata)?(.*).@(part|partial|crdownload|download|incomplete|aria2|"
    "filepart|gstmp)";
constexpr const char* data_files = "*.@(pt|pth|bin|ckpt|safetensors|distcp|tar|gz|h5|metadata)";

/// Two counts of shards in the names of one folder's files, if there are two.
std::optional<std::pair<int64_t, int64_t>> two_world_sizes(const SourceFiles& files) {
  std::map<std::string, int64_t> size_by_folder;
  for (const SourceFile* file : files) {
    const std::string name = base_name(file->name);
    const std::optional<Range> digits = matches_glob(data_files, name) ? number_after(name, "of") : std::nullopt;
    if (!digits) continue;
    const int64_t size = parse_count(name.substr(digits->begin, digits->size())).value_or(0);
    const int64_t first = size_by_folder.emplace(parent_of(file->name), size).first->second;
    if (first != size) return std::pair(std::min(first, size), std::max(first, size));
  }
  return std::nullopt;
}

}  // namespace

void check_downloads(Source& source) {
  for (const SourceFile* file : source.is_folder() ? source.known() : SourceFiles()) {
    if (matches_glob(downloads, file->name))
      throw file_error(file->path, "belongs to a download that has not finished; let it finish, or delete this file");
  }
}

void check_unreadable_folders(const Source& source) {
  for (const Unreadable& one : source.unreadable()) {
    if (one.was_entered && is_known_as(&Trainer::part_folders, base_name(one.name))) throw one.error();
  }
}

void note_unreadable(const Source& source, Notes& notes) {
  for (const Unreadable& one : source.unreadable()) notes.dropped("'{}', which {}", one.name, one.reason());
}

void diagnose(Source& source, const Error& refusal) {
  check_downloads(source);
  check_unreadable_folders(source);
  for (const Unreadable& one : source.unreadable()) {
    if (one.path == refusal.path()) throw one.error();
  }
  SourceFiles suspects = source.known();
  std::erase_if(suspects, [&](const SourceFile* file) {
    return file->path != refusal.path() && (file->size > kib || !matches_glob(data_files, file->name));
  });
  const std::vector<std::string> heads = source.heads(suspects);
  for (size_t i = 0; i < suspects.size(); ++i) {
    const std::string& path = suspects[i]->path;
    if (heads[i].starts_with("version https://git-lfs"))
      throw file_error(path, "is a Git LFS pointer, and not the file itself; run 'git lfs pull'");
    if (matches_glob("<@(!DOCTYPE|!doctype|html|?xml)*", std::string(trimmed(heads[i]))))
      throw file_error(path, "is a web page, as a failed download leaves; download it again");
    if (heads[i].size() >= 16 && heads[i].find_first_not_of('\0') == std::string::npos)
      throw file_error(path, "starts with zeros, as a download or copy that has not finished does; fetch it again");
  }
  const auto with_remark = [&](const std::string& remark) {
    return Error(refusal.kind(), refusal.path(), fmt::format("{}; note that {}", refusal.problem(), remark));
  };
  if (const auto sizes = two_world_sizes(source.files())) {
    throw with_remark(
        fmt::format("the source has files of two saves, in {} and in {} shards, so remove those that are left from the "
                    "other world size",
                    sizes->first, sizes->second));
  }
  for (const Unreadable& one : source.unreadable()) {
    if (one.was_entered || matches_glob(data_files, one.name) || matches_glob("@(latest*|*.json|*.yaml)", one.name))
      throw with_remark(fmt::format("'{}' {}", one.name, one.reason()));
  }
}

}  // namespace reshard
