#include "pipeline/destination_view.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "run/staging.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {

DestinationView::DestinationView(const Workspace& workspace, std::string path)
    : storage_(workspace.destination_storage()), path_(std::move(path)) {
  if (storage_.traits(path_).can_rename || !storage_.look_up(path_of(staging_suffix))) return;
  for (std::string& name : objects_of_unfinished_run(storage_, path_, workspace.inputs.threads))
    unfinished_.insert(std::move(name));
}

std::string DestinationView::path_of(std::string_view name) const { return join_path(path_, name); }

const std::vector<FolderEntry>& DestinationView::list(const std::string& folder) const {
  if (const auto known = listings_.find(folder); known != listings_.end()) return known->second;
  const FolderEntry* own = folder.empty() ? nullptr : find(folder);
  std::vector<FolderEntry>& entries = listings_[folder];
  if (!folder.empty() && (own == nullptr || !own->is_folder || own->obstacle != Obstacle::none)) return entries;
  entries = storage_.list_all(path_of(folder));
  for (FolderEntry& entry : entries) entry.name = join_path(folder, entry.name);
  std::erase_if(entries, [&](const FolderEntry& entry) {
    return entry.name.ends_with(staging_suffix) || unfinished_.contains(entry.name);
  });
  std::ranges::sort(entries, natural_less, &FolderEntry::name);
  for (const FolderEntry& entry : entries) entries_[entry.name] = &entry;
  return entries;
}

const FolderEntry* DestinationView::find(std::string_view name) const {
  std::ignore = list(parent_of(name));
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : found->second;
}

std::vector<std::string> DestinationView::matches(const std::string& folder, const std::string& glob) const {
  const size_t slash = glob.find('/');
  const bool wants_folder = slash != std::string::npos;
  std::vector<std::string> names;
  for (const FolderEntry& entry : list(folder)) {
    const std::string name = base_name(entry.name);
    if (is_litter(name) || entry.is_folder != wants_folder || !matches_glob(glob.substr(0, slash), name)) continue;
    if (wants_folder) {
      std::ranges::move(matches(entry.name, glob.substr(slash + 1)), std::back_inserter(names));
    } else {
      names.push_back(entry.name);
    }
  }
  return names;
}

std::optional<Manifest> DestinationView::manifest(std::string_view name) const {
  const FolderEntry* entry = find(name);
  if (entry == nullptr || entry->is_folder || entry->obstacle != Obstacle::none || entry->size > gib)
    return std::nullopt;
  const std::string text = read_whole(storage_, path_of(name), entry->size);
  try {
    return parse_manifest(text, parent_of(name));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace reshard
