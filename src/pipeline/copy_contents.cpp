#include "pipeline/copy_contents.hpp"

#include <algorithm>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "codec/zip.hpp"
#include "pipeline/steps.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"

namespace reshard {
namespace {

constexpr const char* saved_glob = "*.@(pt|pth|bin|ckpt|safetensors|distcp|h5|metadata)";
constexpr const char* archive_glob = "*.@(tar|tgz|gz|bz2|lzma|xz|zst)";

/// The members that are stored as they are. Deflated ones are checked here, since the copy never sees their bytes.
std::vector<Record> members_of_zip(const Window& file) {
  std::vector<Record> records;
  const ZipReader archive(file);
  for (const ZipMember& member : archive.members()) {
    const Window bytes = archive.locate(member);
    if (!member.deflated) {
      records.push_back(bytes.record(member.crc));
      continue;
    }
    uint32_t crc = 0;
    for (int64_t at = 0; at < bytes.length; at += mib)
      crc = crc32_of(bytes.read(at, std::min(mib, bytes.length - at), member.name), crc);
    if (member.crc != 0 && crc != member.crc) {
      throw Error(
          ErrorKind::checksum, "",
          fmt::format("the zip member '{}' should have the CRC-32 {:08x}, but has {:08x}; the file is damaged, so "
                      "restore it from another copy",
                      member.name, member.crc, crc));
    }
  }
  return records;
}

class Explorer {
 public:
  Explorer(const Workspace& workspace, const SourceRequest& request, Source& source, const SourceFiles& files)
      : workspace_(workspace), request_(request), source_(source), files_(files) {
    request_.read.only_listed = true;
    for (const SourceFile* file : files) {
      unclaimed_[parent_of(file->name)][file->name] = file;
      for (std::string folder = parent_of(file->name); !folder.empty();) unclaimed_[folder = parent_of(folder)];
    }
  }

  CopyContents explore() {
    open_top();
    for (const auto& [folder, files] : unclaimed_) {
      if (!folder.empty()) open_folder(folder);
      open_archived_steps(folder);
    }
    take_manifests();
    take_other_zips();
    for (auto& [name, records] : contents_.checked) {
      std::ranges::sort(records, {}, [](const Record& record) { return std::pair(record.base, -record.length); });
      int64_t end = 0;
      std::erase_if(records, [&](const Record& record) {
        if (record.crc == 0 || record.length == 0 || record.base < end) return true;
        end = record.base + record.length;
        return false;
      });
    }
    return std::move(contents_);
  }

 private:
  struct Found {
    std::string format;
    std::string own_folder;  ///< The one that holds all its data, if a pointer leads there.
    int shards = 1;
    std::optional<int64_t> step;
  };

  [[nodiscard]] const SourceFile* twin_of(const std::string& name, const SourceFile& file) const {
    const auto folder = unclaimed_.find(parent_of(name));
    if (folder == unclaimed_.end() || !folder->second.contains(name)) return nullptr;
    const SourceFile* ours = folder->second.at(name);
    return ours->size == file.size && ours->version == file.version ? ours : nullptr;
  }

  /// Claims the files of the checkpoint that lies in `folder`, with their records.
  std::optional<Found> open(const std::string& folder, const SourceRequest& request) {
    Workspace fresh = workspace_.fresh();
    const std::optional<Opened> opened = try_to_open(fresh.inputs, request);
    if (!opened) return std::nullopt;
    std::map<FileId, std::string> names;
    std::set<std::string> first_parts;
    for (const SourceFile* file : opened->source->used()) {
      const std::string name = join_path(folder, file->name);
      if (file->is_inside || twin_of(name, *file) == nullptr) continue;
      names[file->id] = name;
      unclaimed_.at(parent_of(name)).erase(name);
      if (opened->checkpoint.side_file(file->name) == nullptr)
        first_parts.insert(file->name.substr(0, file->name.find('/') + 1));
    }
    for (const SourceFile* file : source_.is_folder() ? SourceFiles() : opened->source->known()) {
      if (!file->is_inside && twin_of(file->name, *file) != nullptr)
        names[file->id] = file->name;  // An archived folder.
    }
    for (const Record& record : fresh.inputs.catalog.records) {
      if (record.crc != 0 && names.contains(record.file)) contents_.checked[names.at(record.file)].push_back(record);
    }
    const std::string only = first_parts.size() == 1 ? without_trailing_slashes(*first_parts.begin()) : "";
    return Found{opened->checkpoint.format, only, opened->checkpoint.shards, opened->checkpoint.step};
  }

  /// For what lies inside the source, and need not be whole.
  std::optional<Found> try_open(const std::string& folder, std::vector<std::string> paths, const std::string& name) {
    std::optional<Found> found;
    try {
      together(workspace_.group,
               [&] { found = open(folder, {.paths = std::move(paths), .read = {.only_listed = true}}); });
    } catch (const Error& error) {
      const auto is_cause = [&](const Unreadable& one) { return one.path == error.path(); };
      if (error.kind() != ErrorKind::input || std::ranges::any_of(source_.unreadable(), is_cause)) throw;
      if (step_in_name(base_name(name)))
        contents_.notes.unchecked("'{}' is not a whole checkpoint, and is copied as it is", name);
    }
    return found;
  }

  void add_places(const std::string& folder, const Found& found) {
    const bool is_run = source_.is_folder() && (step_in_name(found.own_folder) || has_pointer(folder));
    contents_.places.push_back({folder, found.format, is_run, source_.is_folder()});
    if (is_run && !found.own_folder.empty())
      contents_.places.push_back({join_path(folder, found.own_folder), found.format});
  }

  [[nodiscard]] bool has_pointer(const std::string& folder) const {
    std::vector<std::string> names = source_.folders(folder);
    std::ranges::move(names_of(source_.files(folder)), std::back_inserter(names));
    return std::ranges::any_of(names, [](const std::string& name) { return base_name(name).starts_with("latest"); });
  }

  void open_top() {
    const bool is_unmarked_run = request_.paths.size() == 1 && [&] {
      const Run run(workspace_, request_);
      return !run.has_pointer() && run.steps().size() > 1;
    }();
    // A finished run may have its model beside its steps.
    const std::optional<Found> found = is_unmarked_run ? try_open("", request_.paths, "") : open("", request_);
    if (found) add_places("", *found);
    if (is_unmarked_run) return;
    if (!found) {
      contents_.notes.unchecked(
          "the source is not one checkpoint of a known format, so nothing tells whether it is whole");
      return;
    }
    std::tie(contents_.format, contents_.shards, contents_.step) = std::tie(found->format, found->shards, found->step);
  }

  void open_folder(const std::string& folder) {
    const bool is_step = step_in_name(base_name(folder)).has_value();
    const auto is_saved = [](const auto& file) { return matches_glob(saved_glob, file.first); };
    const bool is_known = std::ranges::find(contents_.places, folder, &Place::folder) != contents_.places.end();
    if (is_known || !source_.is_folder() || (!is_step && std::ranges::none_of(unclaimed_.at(folder), is_saved))) return;
    const std::optional<Found> found = try_open(folder, source_.paths_of(folder), folder);
    // Any folder with one file of tensors opens, and that makes it no checkpoint.
    if (found && (is_step || !format_named(found->format).is_plain_file)) add_places(folder, *found);
  }

  void open_archived_steps(const std::string& folder) {
    std::map<std::string, std::vector<std::string>> steps;
    for (const auto& [name, file] : unclaimed_.at(folder)) {
      if (matches_glob(archive_glob, name) && step_in_name(base_name(name)) && !contents_.checked.contains(name))
        steps[with_rank_placeholder(name)].push_back(file->path);
    }
    for (const auto& [name, paths] : steps) try_open(folder, paths, name);
  }

  /// A manifest's CRC covers every byte of its file, so it takes the place of any others.
  void take_manifests() {
    std::map<std::string, const SourceFile*> by_name;
    for (const SourceFile* file : files_) by_name[file->name] = file;
    for (const SourceFile* file : files_) {
      if (!file->name.ends_with(manifest_name)) continue;
      const Manifest manifest =
          blame(file->path, [&] { return parse_manifest(source_.read(*file), parent_of(file->name)); });
      for (const Manifest::File& listed : manifest.files) {
        if (!listed.side && by_name.contains(listed.name))
          contents_.checked[listed.name] = {{0, by_name.at(listed.name)->size, 0, listed.crc}};
      }
    }
  }

  void take_other_zips() {
    SourceFiles others;
    std::ranges::copy_if(files_, std::back_inserter(others), [&](const SourceFile* file) {
      return matches_glob("*.@(pt|pth|bin|ckpt)", file->name) && !contents_.checked.contains(file->name);
    });
    const auto records = source_.probe(others, [](const SourceFile&, const Window& bytes) {
      try {
        return bytes.head(4) == "PK\3\4" ? members_of_zip(bytes) : std::vector<Record>();
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::input) throw;
        return std::vector<Record>(1);
      }
    });
    for (size_t i = 0; i < others.size(); ++i) {
      if (records[i].size() == 1 && records[i].front().file == memory_file)
        contents_.notes.unchecked("'{}' is not a whole zip archive, and is copied as it is", others[i]->name);
      contents_.checked[others[i]->name] = records[i];
    }
  }

  const Workspace& workspace_;
  SourceRequest request_;
  Source& source_;
  const SourceFiles& files_;
  /// By folder, the files that no checkpoint has been found to use.
  std::map<std::string, std::map<std::string, const SourceFile*>> unclaimed_;
  CopyContents contents_;
};

}  // namespace

CopyContents contents_of_copy(const Workspace& workspace, const SourceRequest& request, Source& source,
                              const SourceFiles& files) {
  return Explorer(workspace, request, source, files).explore();
}

}  // namespace reshard
