#include "pipeline/pointers.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "model/value.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

/// The text is a key from the root of the bucket, which may be any folder above the pointer. It is followed only into
/// the pointer's own folder.
std::string target_of_symlink_file(Storage& storage, const FolderEntry& pointer) {
  const std::string key(trimmed(read_whole(storage, pointer.name, std::min(pointer.size, 4 * kib))));
  if (!stays_inside(key)) throw file_error(pointer.name, "expected the key of a checkpoint, found '{}'", key);
  const std::string folder = storage.resolve(parent_of(pointer.name));
  std::vector<std::string> candidates;
  for (std::string_view rest = key; !rest.empty(); rest.remove_prefix(std::min(rest.find('/'), rest.size() - 1) + 1)) {
    candidates.push_back(join_path(folder, rest));
  }
  const auto found =
      std::ranges::find_if(candidates, [&](const std::string& path) { return storage.look_up(path).has_value(); });
  if (found == candidates.end()) throw file_error(pointer.name, "points to '{}', which is not in its folder", key);
  return *found;
}

std::vector<FolderEntry> pointers_in(Storage& storage, const std::string& folder) {
  std::vector<FolderEntry> pointers = storage.list(folder);
  std::erase_if(pointers, std::not_fn(is_link_to_step));
  for (FolderEntry& pointer : pointers) pointer.name = join_path(folder, pointer.name);
  return pointers;
}

std::optional<std::string> snapshot_in_cache(Storage& storage, const std::string& folder) {
  if (!base_name(folder).starts_with("models--")) return std::nullopt;
  const std::string path = join_path(folder, "refs/main");
  const std::optional<std::string> text = read_if_there(storage, path);
  if (!text) return std::nullopt;
  if (!stays_inside(trimmed(*text)))
    throw file_error(path, "expected the name of a snapshot, found {}", describe(*text));
  return join_path(join_path(folder, "snapshots"), trimmed(*text));
}

/// As this rank sees them. Empty if the path is no pointer.
std::vector<std::string> targets_of(Storage& storage, const std::string& path) {
  std::vector<FolderEntry> named = expand_path(storage, path);
  if (named.empty()) named = expand_path(storage, path + std::string(symlink_suffix));
  std::vector<FolderEntry> pointers;
  for (const FolderEntry& entry : named) {
    if (matches_glob("@(latest|latest-rank*|*.symlink)", base_name(entry.name))) {
      pointers.push_back(entry);
    } else if (const auto snapshot = named.size() == 1 ? snapshot_in_cache(storage, entry.name) : std::nullopt) {
      return {*snapshot};
    } else if (entry.is_folder) {
      std::ranges::move(pointers_in(storage, entry.name), std::back_inserter(pointers));
    }
  }
  // A glob that matches a pointer among other things means those things.
  if (pointers.size() < named.size()) return {};
  std::vector<std::string> targets;
  for (const FolderEntry& pointer : pointers) {
    targets.push_back(pointer.name.ends_with(symlink_suffix) ? target_of_symlink_file(storage, pointer)
                                                             : storage.resolve(pointer.name));
  }
  return targets;
}

/// The ranks' pointers cannot all move at once. Rank 0's moves last, so its step is whole.
void keep_one_step(std::vector<std::string>& targets) {
  const auto is_of_rank_0 = [](const std::string& path) { return matches_glob("*-rank0?(.*)", base_name(path)); };
  const auto first = std::ranges::find_if(targets, is_of_rank_0);
  if (first == targets.end()) return;
  const std::string all_ranks = with_rank_placeholder(base_name(*first));
  const auto is_alike = [&](const std::string& path) { return with_rank_placeholder(base_name(path)) == all_ranks; };
  if (!std::ranges::all_of(targets, is_alike)) targets = {join_path(parent_of(*first), all_ranks)};
}

}  // namespace

bool is_link_to_step(const FolderEntry& entry) {
  const std::string name = base_name(entry.name);
  return (name == "latest" && entry.is_folder) || is_known_as(&Trainer::link_pointers, name);
}

std::vector<std::string> follow_pointers(Group& group, Storage& storage, const std::vector<std::string>& paths) {
  std::vector<std::vector<std::string>> mine;
  for (const std::string& path : paths)
    mine.push_back(path.empty() ? std::vector<std::string>() : targets_of(storage, path));
  const auto by_rank = gather(group, mine);
  std::vector<std::string> followed;
  for (size_t i = 0; i < paths.size(); ++i) {
    std::vector<std::string> targets;
    for (const auto& of_rank : by_rank) targets.insert(targets.end(), of_rank[i].begin(), of_rank[i].end());
    std::ranges::sort(targets, natural_less);
    targets.erase(std::ranges::unique(targets).begin(), targets.end());
    keep_one_step(targets);
    if (targets.empty()) targets = {paths[i]};
    std::ranges::move(targets, std::back_inserter(followed));
  }
  return followed;
}

}  // namespace reshard
