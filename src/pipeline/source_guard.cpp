#include "pipeline/source_guard.hpp"

#include <algorithm>

#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

/// What cannot be read is known by its folder and its name.
std::string identity_of(Storage& storage, const std::string& path, const FolderEntry& entry) {
  if (entry.obstacle == Obstacle::none || entry.mode != 0) return storage.identity(path);
  return join_path(storage.identity(parent_of(path)), base_name(path));
}

}  // namespace

SourceGuard::SourceGuard(const DestinationView& view, Storage& source_storage, const Conversion& conversion)
    : view_(view), source_storage_(source_storage) {
  for (const SourceFile* file : conversion.source_files()) read_by_size_.emplace(file->size, file);
  // Nothing in a bucket is ever removed.
  for (const Source* source : conversion.sources()) {
    if (!view.storage().traits(view.path_of("")).can_rename) continue;
    std::ranges::copy_if(source->roots(), std::back_inserter(roots_),
                         [&](const std::string& root) { return source_storage.traits(root).can_rename; });
    for (const std::string& run : source->runs()) {
      if (source_storage.traits(run).can_rename) runs_.insert(source_storage.identity(run));
    }
  }
}

bool SourceGuard::is_read(const std::string& name) const {
  const FolderEntry* entry = view_.find(name);
  if (entry == nullptr || entry->obstacle != Obstacle::none) return false;
  const auto [first, last] = read_by_size_.equal_range(entry->size);
  if (first == last) return false;
  const std::string identity = view_.storage().identity(view_.path_of(name));
  return std::any_of(first, last,
                     [&](const auto& file) { return source_storage_.identity(file.second->path) == identity; });
}

bool SourceGuard::is_of_source(const std::string& name, bool is_earlier_output) const {
  const FolderEntry* entry = view_.find(name);
  if (entry == nullptr) return false;
  if (!is_earlier_output && lies_in_run(parent_of(name))) return true;
  if (!under_roots_) {
    under_roots_.emplace();
    std::set<std::string> seen;
    for (const std::string& root : roots_) walk(root, false, seen);
    for (const auto& [size, file] : read_by_size_) (*under_roots_)[source_storage_.identity(file->path)] = true;
  }
  const auto found = under_roots_->find(identity_of(view_.storage(), view_.path_of(name), *entry));
  return found != under_roots_->end() && (found->second || !is_earlier_output);
}

/// By its path or by where that leads, since a step may be a link.
bool SourceGuard::lies_in_run(const std::string& folder) const {
  if (runs_.empty()) return false;
  Storage& storage = view_.storage();
  const std::string path = without_trailing_slashes(view_.path_of(folder));
  for (std::string above : {path, storage.resolve(path)}) {
    for (; above != parent_of(above) && base_name(above) != ".."; above = parent_of(above)) {
      const std::string identity = storage.identity(above);
      if (!identity.empty() && runs_.contains(identity)) return true;
    }
  }
  return false;
}

void SourceGuard::walk(const std::string& folder, bool is_linked, std::set<std::string>& seen) const {
  if (!seen.insert(fmt::format("{} {}", source_storage_.identity(folder), is_linked)).second) return;
  for (const FolderEntry& entry : source_storage_.list_all(folder)) {
    if (is_litter(entry.name)) continue;
    const std::string path = join_path(folder, entry.name);
    const bool is_behind_link = is_linked || (entry.obstacle == Obstacle::none && source_storage_.link_target(path));
    if (!entry.is_folder) {
      (*under_roots_)[identity_of(source_storage_, path, entry)] |= is_behind_link;
    } else if (entry.obstacle == Obstacle::none) {
      walk(path, is_behind_link, seen);
    }
  }
}

}  // namespace reshard
