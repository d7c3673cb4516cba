#include "pipeline/destination.hpp"

#include <algorithm>

#include "pipeline/source_guard.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

std::string choose_manifest_file(const DestinationView& view, const SourceGuard& guard, const Destination& destination,
                                 const Conversion& conversion) {
  std::string usual = join_path(conversion.layout.folder, manifest_name);
  std::string own = join_path(conversion.layout.folder,
                              fmt::format("{}.{}", base_name(conversion.manifest.files.front().name), manifest_name));
  if (view.find(own) != nullptr) return own;
  const std::optional<Manifest> other = view.manifest(usual);
  const auto lists_any = [&](const auto& test) {
    return std::ranges::any_of(other->files, [&](const Manifest::File& file) { return !file.side && test(file.name); });
  };
  const auto is_output = [&](const std::string& name) { return conversion.manifest.find(name) != nullptr; };
  const auto is_input = [&](const std::string& name) { return guard.is_read(name); };
  const bool must_stay = other && (lists_any(is_input) || (destination.shares_folder && !lists_any(is_output)));
  return must_stay ? own : usual;
}

/// Version 0.1 left further models and optimizers as they were, so with those its files may have other sizes.
bool is_finished(const DestinationView& view, const Manifest& earlier, const Conversion& conversion,
                 const std::vector<bool>& is_here) {
  const Manifest& wanted = conversion.manifest;
  const auto is_there = [&](const Manifest::File& found, const Manifest::File& file) {
    const FolderEntry* entry = view.find(file.name);
    const bool is_elsewhere = !is_here[&file - wanted.files.data()];
    // A run that was killed after its manifest has only its journal left to remove.
    const bool is_whole = entry != nullptr
                              ? entry->obstacle != Obstacle::dangling_link && (file.side || entry->size == found.size)
                              : view.unfinished().contains(file.name);
    const bool has_size = found.size == file.size || conversion.checkpoint.has_further_parts();
    return found.name == file.name && has_size && (is_elsewhere || is_whole);
  };
  // A model folder's other files come last.
  std::span<const Manifest::File> files = wanted.files;
  const bool lacks_others = earlier.fingerprint == conversion.fingerprint_without_other_files;
  const auto is_other = [&](const Manifest::File& file) {
    const SideFile* side = conversion.checkpoint.side_file(file.name);
    return side != nullptr && side->is_other;
  };
  while (lacks_others && !files.empty() && is_other(files.back())) files = files.first(files.size() - 1);
  return earlier.format == wanted.format && earlier.shards == wanted.shards &&
         (earlier.fingerprint == wanted.fingerprint || lacks_others) && earlier.options == wanted.options &&
         std::ranges::equal(earlier.files, files, is_there);
}

}  // namespace

Occupancy survey(const Workspace& workspace, const Destination& destination, const Conversion& conversion,
                 const std::vector<bool>& is_here) {
  Storage& storage = workspace.destination_storage();
  storage.refresh(destination.path);
  const std::optional<FolderEntry> top = storage.look_up(destination.path);
  if (top && !top->is_folder)
    throw Error(ErrorKind::usage, destination.path, "is a file, but the destination must be a folder");
  if (!top && storage.link_target(destination.path))
    throw Error(ErrorKind::usage, destination.path, "is a link that leads nowhere; make its target, or name that");
  Occupancy occupancy{.exists = top.has_value()};
  if (!conversion.is_copy()) occupancy.manifest_file = join_path(conversion.layout.folder, manifest_name);
  if (!top) return occupancy;

  const DestinationView view(workspace, destination.path);
  if (conversion.is_copy()) {
    for (size_t file = 0; file < is_here.size(); ++file) {
      const SourceFile& original = *conversion.copied_from[file];
      const FolderEntry* entry = is_here[file] ? view.find(original.name) : nullptr;
      if (entry != nullptr && !entry->is_folder && entry->obstacle == Obstacle::none && entry->size == original.size)
        occupancy.alike.push_back(file);
    }
    return occupancy;
  }
  const SourceGuard guard(view, workspace.inputs.storage, conversion);
  occupancy.manifest_file = choose_manifest_file(view, guard, destination, conversion);
  if (const auto earlier = view.manifest(occupancy.manifest_file);
      earlier && is_finished(view, *earlier, conversion, is_here)) {
    for (const Manifest::File& file : earlier->files) occupancy.finished_crcs.push_back(file.crc);
  }
  return occupancy;
}

}  // namespace reshard
