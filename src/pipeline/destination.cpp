#include "pipeline/destination.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

class Surveyor {
 public:
  Surveyor(Storage& storage, const Destination& destination, const Conversion& conversion)
      : storage_(storage), destination_(destination), conversion_(conversion) {
    for (const Source* source : {conversion.source.get(), conversion.like.get()}) {
      for (const SourceFile* file : source != nullptr ? source->used() : SourceFiles())
        sources_by_size_.emplace(file->size, file);
    }
  }

  Occupancy survey() {
    Occupancy occupancy{.manifest_file = choose_manifest_file()};
    const std::optional<Manifest> earlier = manifest_in(occupancy.manifest_file);
    if (earlier && is_finished(*earlier)) {
      for (const Manifest::File& file : earlier->files) occupancy.finished_crcs.push_back(file.crc);
    }
    std::set<std::string> seen;
    for (const std::string& name : names_to_clear(occupancy.manifest_file, earlier)) {
      const std::optional<FolderEntry> entry = look_up(name);
      if (!entry || !seen.insert(name).second) continue;
      if (entry->is_folder) refuse(name, "is a folder, where the output has a file; write to another destination");
      const Manifest::File* planned = conversion_.manifest.find(name);
      if (!is_source(name)) {
        occupancy.in_the_way.push_back(name);
      } else if (planned != nullptr && planned->side) {
        occupancy.in_place.push_back(name);
      } else {
        refuse(name, "belongs to the source, which is never replaced; write to another destination");
      }
    }
    return occupancy;
  }

 private:
  [[nodiscard]] std::string path_of(std::string_view name) const { return join_path(destination_.path, name); }
  [[nodiscard]] std::optional<FolderEntry> look_up(std::string_view name) const {
    return storage_.look_up(path_of(name));
  }
  [[noreturn]] void refuse(std::string_view name, std::string problem) const {
    throw Error(ErrorKind::usage, path_of(name), std::move(problem));
  }

  [[nodiscard]] bool is_source(const std::string& name) const {
    const std::optional<FolderEntry> entry = look_up(name);
    if (!entry) return false;
    const auto [first, last] = sources_by_size_.equal_range(entry->size);
    return std::any_of(first, last,
                       [&](const auto& file) { return storage_.same_file(file.second->path, path_of(name)); });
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
      return found.name == file.name && found.size == file.size && entry && (file.side || entry->size == file.size);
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
    std::vector<FolderEntry> entries = storage_.list(path_of(folder));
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
  const Destination& destination_;
  const Conversion& conversion_;
  std::multimap<int64_t, const SourceFile*> sources_by_size_;
};

}  // namespace

Occupancy survey(Storage& storage, const Destination& destination, const Conversion& conversion) {
  if (destination.path.empty()) throw usage_error("the destination path is empty");
  const std::optional<FolderEntry> entry = storage.look_up(destination.path);
  if (!entry) return {.manifest_file = join_path(conversion.layout.folder, manifest_name)};
  if (!entry->is_folder)
    throw Error(ErrorKind::usage, destination.path, "is a file, but the destination must be a folder");
  return Surveyor(storage, destination, conversion).survey();
}

void check_may_replace(const Destination& destination, const Occupancy& occupancy) {
  if (occupancy.in_the_way.empty() || destination.overwrite) return;
  throw Error(
      ErrorKind::usage, destination.path,
      fmt::format("already holds {}, and not from this conversion; write elsewhere, or replace with --overwrite",
                  list_some(occupancy.in_the_way)));
}

}  // namespace reshard
