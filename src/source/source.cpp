#include "source/source.hpp"

#include <algorithm>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "codec/compression.hpp"
#include "codec/tar.hpp"
#include "codec/torch_archive.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

constexpr int64_t most_text_bytes = gib;

/// The longest folder that holds all the paths.
std::string common_folder(const std::vector<std::string>& paths) {
  std::string folder = parent_of(paths.front());
  for (const std::string& path : paths) {
    while (!path_under(folder, path)) folder = folder == root_of(folder) ? "" : parent_of(folder);
  }
  return folder;
}

template <class T>
void append_new(std::vector<T>& all, const std::vector<T>& more) {
  const std::set<T> before(all.begin(), all.end());
  for (const T& item : more) {
    if (!before.contains(item)) all.push_back(item);
  }
}

}  // namespace

Source::Source(Inputs& inputs, const std::vector<std::string>& paths, Storage* storage)
    : inputs_(inputs),
      storage_(storage != nullptr ? *storage : inputs.storage),
      label_(paths.size() == 1 ? paths.front() : list_some(paths)) {
  std::vector<ListedEntry> files;
  std::vector<std::string> file_paths;
  std::set<std::string> known_paths;
  for (const std::string& path : paths) {
    if (path.empty()) throw usage_error("a source path is empty");
    std::vector<ListedEntry> matches = entries_of_all_ranks(expand_path(storage_, path));
    if (matches.empty()) throw file_error(path, "expected a checkpoint, but no file or folder has this name");
    for (ListedEntry& match : matches) {
      if (match.entry.is_folder) {
        append_new(roots_, {match.entry.name});
        modes_.emplace("", match.entry.mode);
      } else if (known_paths.insert(match.entry.name).second) {
        file_paths.push_back(match.entry.name);
        files.push_back(std::move(match));
      }
    }
  }
  notice_distance(roots_.empty() ? file_paths.front() : roots_.front());
  if (files.empty()) return;
  folder_of_named_ = common_folder(file_paths);
  for (const ListedEntry& file : files)
    named_.push_back(enter(file.entry.name, *path_under(folder_of_named_, file.entry.name), file));
  std::ranges::stable_sort(named_, natural_less, &SourceFile::name);
}

void Source::notice_distance(const std::string& path) {
  int64_t ranks_that_wait = 0;
  attempt([&] { ranks_that_wait = storage_.is_slow_to_answer(path) ? 1 : 0; });  // Not every rank need have it.
  inputs_.group.sum({&ranks_that_wait, 1});
  if (ranks_that_wait == 0) return;
  inputs_.is_far = true;
  inputs_.threads = inputs_.threads_if_far;
}

/// Who can read a file is found by looking: two ranks on one node may still have different mounts.
std::vector<Source::ListedEntry> Source::entries_of_all_ranks(std::vector<FolderEntry> mine) {
  std::ranges::sort(mine, natural_less, &FolderEntry::name);
  const std::vector<uint64_t> hashes = gather(inputs_.group, hash_of(pack(mine)));
  std::vector<ListedEntry> all;
  if (std::ranges::count(hashes, hashes.front()) == std::ssize(hashes)) {
    for (FolderEntry& entry : mine) all.push_back({std::move(entry), {}});
    return all;
  }
  std::map<std::tuple<std::string, int64_t, Obstacle>, size_t> positions;
  const auto listings = gather(inputs_.group, mine);
  for (int rank = 0; rank < inputs_.group.size(); ++rank) {
    for (const FolderEntry& entry : listings[rank]) {
      const auto [position, is_new] = positions.emplace(std::tuple(entry.name, entry.size, entry.obstacle), all.size());
      if (is_new) all.push_back({entry, {}});
      // Namesakes on two nodes' own disks need not be equal, so all bytes come from one of them.
      if (entry.version == all[position->second].entry.version) all[position->second].viewers.push_back(rank);
    }
  }
  std::set<std::string> readable;  // A link to one node's own disk leads nowhere on the others.
  for (const ListedEntry& listed : all) {
    if (listed.entry.obstacle == Obstacle::none) readable.insert(listed.entry.name);
  }
  std::erase_if(all, [&](const ListedEntry& listed) {
    return listed.entry.obstacle != Obstacle::none && readable.contains(listed.entry.name);
  });
  std::ranges::stable_sort(all, natural_less,
                           [](const ListedEntry& listed) -> const std::string& { return listed.entry.name; });
  return all;
}

const SourceFile* Source::enter(const std::string& path, std::string name, const ListedEntry& listed) {
  const auto [slot, is_new] = known_.try_emplace({path, listed.entry.size});
  if (is_new) {
    slot->second = {.id = inputs_.files.add(path, listed.entry.version, &storage_),
                    .name = std::move(name),
                    .path = path,
                    .size = listed.entry.size,
                    .version = listed.entry.version,
                    .modified = listed.entry.modified,
                    .mode = listed.entry.mode};
    inputs_.access.add(listed.entry.size, listed.viewers);
  }
  return &slot->second;
}

const Source::Listing& Source::listing(const std::string& root, const std::string& folder) {
  const std::string path = join_path(root, folder);
  const auto [slot, is_new] = listings_.try_emplace(path);
  if (!is_new || is_archive_) return slot->second;
  if (const auto closed = unreadable_.find(path); closed != unreadable_.end()) {
    closed->second.was_entered = true;
    return slot->second;
  }
  for (ListedEntry& listed : entries_of_all_ranks(storage_.list_all(path))) {
    FolderEntry& entry = listed.entry;
    const std::string name = join_path(folder, entry.name);
    const std::string own_path = join_path(path, entry.name);
    if (is_litter(entry.name) || hidden_.contains(name)) continue;
    if (entry.obstacle != Obstacle::none) {
      unreadable_[own_path] = {name, own_path, entry.obstacle};
      entry.size = 0;
      // Only its name tells what a link has led to.
      if (entry.mode == 0 && !entry.is_folder) entry.is_folder = !contains(entry.name, ".") && entry.version.empty();
    }
    if (entry.is_folder) {
      slot->second.folders.push_back(name);
      modes_.emplace(name, entry.mode);
    } else {
      slot->second.files.push_back(enter(own_path, name, listed));
    }
  }
  return slot->second;
}

std::vector<std::string> Source::paths_of(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& root : roots_) {
    if (std::ranges::count(listing(root, parent_of(folder)).folders, folder) != 0)
      paths.push_back(join_path(root, folder));
  }
  return paths;
}

SourceFiles Source::files(const std::string& folder) {
  SourceFiles found;
  for (const SourceFile* file : named_) {
    if (folder.empty() || parent_of(file->name) == folder) found.push_back(file);
  }
  for (const std::string& root : roots_) append_new(found, listing(root, folder).files);
  return found;
}

std::vector<std::string> Source::folders(const std::string& folder) {
  std::vector<std::string> found;
  for (const std::string& root : roots_) append_new(found, listing(root, folder).folders);
  return found;
}

const SourceFile* Source::find(const std::string& name) {
  if (!stays_inside(name)) throw input_error("the file name '{}' leads outside the checkpoint", name);
  const auto [folder, is_new] = by_name_.try_emplace(parent_of(name));
  if (is_new) {
    for (const SourceFile* file : files(folder->first)) folder->second.emplace(file->name, file);
  }
  const auto found = folder->second.find(name);
  return found == folder->second.end() ? nullptr : found->second;
}

SourceFiles Source::neighbours() {
  SourceFiles found = files();
  try {
    if (!named_.empty()) append_new(found, listing(folder_of_named_, "").files);
  } catch (const AccessDenied&) {  // Every rank gets the same answer from a bucket.
    has_hidden_neighbours_ = true;
  }
  return found;
}

const std::optional<Manifest>& Source::manifest() {
  if (std::exchange(manifest_sought_, true)) return manifest_;
  for (const SourceFile* file : manifest_folder_.empty() ? neighbours() : files(manifest_folder_)) {
    if (file->name != join_path(manifest_folder_, manifest_name) || manifest_) continue;
    const auto text =
        probe({file}, [](const SourceFile&, const Window& window) { return window.head(most_text_bytes); });
    manifest_ = blame(file->path, [&] { return parse_manifest(text.front(), manifest_folder_); });
  }
  return manifest_;
}

void Source::take_manifest_from(const std::string& folder) {
  manifest_folder_ = folder;
  manifest_sought_ = false;
  manifest_.reset();
}

SourceFiles Source::contents(const SourceFiles& files) {
  SourceFiles unread;
  std::ranges::copy_if(files, std::back_inserter(unread),
                       [&](const SourceFile* file) { return !contents_.contains(file); });
  const auto listings = probe(unread, [](const SourceFile& file, const Window& window) {
    const Window plain = looks_compressed(window.head(magic_bytes)) ? decompress_to_scratch(window) : window;
    return is_tar(plain) ? list_tar(plain) : std::vector<TarMember>{{file.name, plain.record()}};
  });
  for (size_t i = 0; i < unread.size(); ++i) {
    const SourceFile& file = *unread[i];
    SourceFiles& members = contents_[&file];
    for (const auto& [name, place] : listings[i]) {
      const std::string path = name == file.name ? file.path : fmt::format("{} ({})", file.path, name);
      const bool is_itself = place.file == file.id && place.length == file.size;
      members.push_back(
          is_itself ? &file
                    : &insides_.emplace_back(SourceFile{place.file, name, path, place.length, place.base, true}));
    }
  }
  SourceFiles found;
  for (const SourceFile* file : files) std::ranges::copy(contents_.at(file), std::back_inserter(found));
  return found;
}

void Source::become_folder_of(std::vector<SourceFile> members) {
  roots_ = {named_.front()->path};
  named_.clear();
  by_name_.clear();
  is_archive_ = true;
  std::ranges::stable_sort(members, natural_less, &SourceFile::name);
  std::set<std::string> names;
  for (SourceFile& member : members) {
    const SourceFile& file = insides_.emplace_back(std::move(member));
    if (!names.insert(file.name).second) throw file_error(roots_.front(), "has the member '{}' twice", file.name);
    listings_[join_path(roots_.front(), parent_of(file.name))].files.push_back(&file);
    for (std::string folder = parent_of(file.name); !folder.empty() && names.insert(folder).second;
         folder = parent_of(folder))
      listings_[join_path(roots_.front(), parent_of(folder))].folders.push_back(folder);
  }
}

std::vector<std::string> Source::heads(const SourceFiles& files) {
  SourceFiles unread;
  std::ranges::copy_if(files, std::back_inserter(unread),
                       [&](const SourceFile* file) { return !heads_.contains(file); });
  auto fresh = probe(unread, [](const SourceFile&, const Window& window) { return window.head(magic_bytes); });
  for (size_t i = 0; i < unread.size(); ++i) heads_[unread[i]] = std::move(fresh[i]);
  std::vector<std::string> all;
  for (const SourceFile* file : files) all.push_back(heads_.at(file));
  return all;
}

SourceFiles Source::filter(const SourceFiles& files, const std::function<bool(const Window&)>& test) {
  const auto passes = probe(files, [&](const SourceFile&, const Window& window) { return test(window); });
  SourceFiles passed;
  for (size_t i = 0; i < files.size(); ++i) {
    if (passes[i] != 0) passed.push_back(files[i]);
  }
  return passed;
}

std::string Source::read(const SourceFile& file) {
  if (file.size > most_text_bytes)
    throw file_error(file.path, "expected a small file, found {}", format_size(file.size));
  return scan_one(file, [](const SourceFile&, const Window& window) { return window.read_all(); });
}

void Source::use(const SourceFile& file) {
  if (!can_read(file.path)) throw unreadable_.at(file.path).error();
  if (!file.is_inside || is_archive_) used_.emplace(key_of(file), &file);
}

std::vector<Unreadable> Source::unreadable() const {
  std::vector<Unreadable> all;
  for (const auto& entry : unreadable_) all.push_back(entry.second);
  return all;
}

SourceFiles Source::used() const {
  SourceFiles files;
  for (const auto& entry : used_) files.push_back(entry.second);
  return files;
}

SourceFiles Source::known() const {
  SourceFiles files;
  for (const auto& entry : known_) files.push_back(&entry.second);
  for (const SourceFile& member : insides_) {
    if (is_archive_) files.push_back(&member);
  }
  return files;
}

std::vector<std::string> names_of(const SourceFiles& files) {
  std::vector<std::string> names;
  for (const SourceFile* file : files) names.push_back(file->name);
  return names;
}

}  // namespace reshard
