#include "pipeline/destination.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "run/staging.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

class Surveyor {
 public:
  Surveyor(const Workspace& workspace, const Destination& destination, const Conversion& conversion,
           const std::vector<bool>& is_here)
      : storage_(workspace.destination_storage()),
        source_storage_(workspace.inputs.storage),
        destination_(destination),
        conversion_(conversion),
        is_here_(is_here) {
    for (const SourceFile* file : conversion.source_files()) sources_by_size_.emplace(file->size, file);
    // A rerun completes or removes those.
    const bool is_unfinished = is_url(destination.path) && look_up(staging_suffix);
    if (is_unfinished) unfinished_ = objects_of_unfinished_run(storage_, destination.path, workspace.inputs.threads);
  }

  Occupancy survey() {
    Occupancy occupancy{.manifest_file = conversion_.is_copy() ? "" : choose_manifest_file()};
    const std::optional<Manifest> earlier = manifest_in(occupancy.manifest_file);
    if (earlier && is_finished(*earlier)) {
      for (const Manifest::File& file : earlier->files) occupancy.finished_crcs.push_back(file.crc);
    }
    if (conversion_.is_copy()) find_copies(occupancy);
    std::set<std::string> seen(unfinished_.begin(), unfinished_.end());
    for (const std::string& name : names_to_clear(occupancy.manifest_file, earlier)) {
      const std::optional<FolderEntry> entry = look_up(name);
      if (!entry || !seen.insert(name).second) continue;
      if (entry->is_folder) refuse(name, "is a folder, where the output has a file; write to another destination");
      if (!is_source(name)) {
        occupancy.in_the_way.push_back(name);
      } else if (const Manifest::File* planned = conversion_.manifest.find(name);
                 planned != nullptr && planned->side && !is_url(destination_.path)) {
        occupancy.in_place.push_back(name);
      } else {
        refuse(name, "belongs to the source, which is never replaced; write to another destination");
      }
    }
    return occupancy;
  }

 private:
  [[nodiscard]] std::string path_of(std::string_view name) const { return join_path(destination_.path, name); }

  /// One listing of a folder spares a request for each file.
  [[nodiscard]] const std::map<std::string, FolderEntry>& listing(const std::string& folder) const {
    const auto [slot, is_new] = listings_.try_emplace(folder);
    for (const FolderEntry& entry : is_new ? storage_.list(path_of(folder)) : std::vector<FolderEntry>())
      slot->second.emplace(entry.name, entry);
    return slot->second;
  }

  [[nodiscard]] std::optional<FolderEntry> look_up(std::string_view name) const {
    const auto& entries = listing(parent_of(name));
    const auto found = entries.find(base_name(name));
    return found == entries.end() ? std::nullopt : std::optional(found->second);
  }

  [[noreturn]] void refuse(std::string_view name, std::string problem) const {
    throw Error(ErrorKind::usage, path_of(name), std::move(problem));
  }

  [[nodiscard]] bool is_source(const std::string& name) const {
    const std::optional<FolderEntry> entry = look_up(name);
    if (!entry) return false;
    const auto [first, last] = sources_by_size_.equal_range(entry->size);
    return std::any_of(first, last, [&](const auto& file) {
      return source_storage_.identity(file.second->path) == storage_.identity(path_of(name));
    });
  }

  void find_copies(Occupancy& occupancy) const {
    const std::set<std::string> unfinished(unfinished_.begin(), unfinished_.end());
    for (size_t file = 0; file < is_here_.size(); ++file) {
      const SourceFile& original = *conversion_.copied_from[file];
      const std::optional<FolderEntry> entry = look_up(original.name);
      if (!is_here_[file] || !entry || entry->size != original.size || unfinished.contains(original.name)) continue;
      occupancy.alike.push_back(file);
      if (entry->modified > original.modified) occupancy.newer.push_back(file);
    }
  }

  /// One that cannot be read is just a file in the way.
  [[nodiscard]] std::optional<Manifest> manifest_in(std::string_view name) const {
    const std::optional<FolderEntry> entry = look_up(name);
    if (!entry || entry->is_folder || entry->size > gib) return std::nullopt;
    const std::string text = read_whole(storage_, path_of(name), entry->size);
    try {
      return parse_manifest(text, conversion_.layout.folder);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  [[nodiscard]] std::string choose_manifest_file() const {
    std::string usual = join_path(conversion_.layout.folder, manifest_name);
    std::string own =
        join_path(conversion_.layout.folder,
                  fmt::format("{}.{}", base_name(conversion_.manifest.files.front().name), manifest_name));
    if (look_up(own)) return own;
    const std::optional<Manifest> other = manifest_in(usual);
    const auto lists_any = [&](const auto& test) {
      return std::ranges::any_of(other->files,
                                 [&](const Manifest::File& file) { return !file.side && test(file.name); });
    };
    const auto is_output = [&](const std::string& name) { return conversion_.manifest.find(name) != nullptr; };
    const auto is_input = [&](const std::string& name) { return is_source(name); };
    const bool must_stay = other && (lists_any(is_input) || (destination_.shares_folder && !lists_any(is_output)));
    return must_stay ? own : usual;
  }

  [[nodiscard]] bool is_finished(const Manifest& earlier) const {
    const Manifest& wanted = conversion_.manifest;
    const auto is_there = [&](const Manifest::File& found, const Manifest::File& file) {
      const std::optional<FolderEntry> entry = look_up(file.name);
      const bool is_elsewhere = !is_here_[&file - wanted.files.data()];
      return found.name == file.name && found.size == file.size &&
             (is_elsewhere || (entry && (file.side || entry->size == file.size)));
    };
    return earlier.format == wanted.format && earlier.shards == wanted.shards &&
           earlier.fingerprint == wanted.fingerprint && earlier.options == wanted.options &&
           std::ranges::equal(earlier.files, wanted.files, is_there);
  }

  [[nodiscard]] std::vector<std::string> names_to_clear(const std::string& manifest_file,
                                                        const std::optional<Manifest>& earlier) const {
    std::vector<std::string> names{manifest_file};
    for (const bool markers : {true, false}) {
      for (const OutputFile& file : conversion_.layout.files) {
        if (file.is_marker == markers) names.push_back(file.name);
      }
    }
    if (earlier && !destination_.shares_folder) {
      for (const Manifest::File& file : earlier->files) {
        if (!file.side || !is_source(file.name)) names.push_back(file.name);
      }
    }
    for (const std::string& claim : conversion_.layout.claims) add_matches("", split(claim, '/'), names);
    return names;
  }

  void add_matches(const std::string& folder, std::span<const std::string> globs,
                   std::vector<std::string>& names) const {
    std::vector<FolderEntry> entries;
    for (const auto& entry : listing(folder)) entries.push_back(entry.second);
    std::ranges::sort(entries, natural_less, &FolderEntry::name);
    for (const FolderEntry& entry : entries) {
      if (is_litter(entry.name) || entry.is_folder != (globs.size() > 1) || !matches_glob(globs.front(), entry.name))
        continue;
      if (entry.is_folder) {
        add_matches(join_path(folder, entry.name), globs.subspan(1), names);
      } else {
        names.push_back(join_path(folder, entry.name));
      }
    }
  }

  Storage& storage_;
  Storage& source_storage_;
  const Destination& destination_;
  const Conversion& conversion_;
  const std::vector<bool>& is_here_;
  mutable std::map<std::string, std::map<std::string, FolderEntry>> listings_;
  std::vector<std::string> unfinished_;
  std::multimap<int64_t, const SourceFile*> sources_by_size_;
};

}  // namespace

Occupancy survey(const Workspace& workspace, const Destination& destination, const Conversion& conversion,
                 const std::vector<bool>& is_here) {
  const std::optional<FolderEntry> entry = workspace.destination_storage().look_up(destination.path);
  if (!entry) return {.manifest_file = join_path(conversion.layout.folder, manifest_name)};
  if (!entry->is_folder)
    throw Error(ErrorKind::usage, destination.path, "is a file, but the destination must be a folder");
  return Surveyor(workspace, destination, conversion, is_here).survey();
}

void check_may_replace(const Destination& destination, const Occupancy& occupancy) {
  if (occupancy.in_the_way.empty() || destination.overwrite) return;
  throw Error(
      ErrorKind::usage, destination.path,
      fmt::format(
          "already holds {}, and not from this conversion; write elsewhere, {}", list_some(occupancy.in_the_way),
          is_url(destination.path) ? "since nothing in a bucket is ever overwritten" : "or replace with --overwrite"));
}

}  // namespace reshard
