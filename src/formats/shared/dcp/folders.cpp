#include "formats/shared/dcp/folders.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "formats/shared/dcp/flattening.hpp"
#include "formats/shared/dcp/saved_tree.hpp"
#include "pytorch/trainer_tree.hpp"
#include "storage/path.hpp"

namespace reshard::dcp {
namespace {

/// Turns an optimizer in torchtitan's form into an ordinary one, and returns where it lies.
std::optional<TreePath> unflatten_any_optimizer(Value& root, const TreePath& path = {}) {
  constexpr size_t deepest = 2;
  const Value part = *find_at(root, path);
  if (is_flat_optimizer(part)) {
    root = with_part(root, path, unflatten_optimizer(part));
    return path;
  }
  if (!part.is_dict() || path.size() == deepest) return std::nullopt;
  for (const auto& entry : part.entries()) {
    TreePath deeper = path;
    deeper.push_back(entry.first);
    if (auto found = unflatten_any_optimizer(root, deeper)) return found;
  }
  return std::nullopt;
}

/// Adds a folder's tree to the checkpoint, and returns its entry for `native`.
Value take_folder(Source& source, const std::string& folder, const ReadOptions& options, Checkpoint& checkpoint) {
  SavedTree saved(source, folder, !options.as_one_tree, checkpoint.notes);
  checkpoint.shards = std::max(checkpoint.shards, saved.shards);
  TreePlaces places;
  std::optional<TreePath> flat_optimizer;
  if (!options.as_one_tree) {
    Value root = saved.tree.root;
    flat_optimizer = unflatten_any_optimizer(root);
    places = locate_parts(root, options, checkpoint.notes);
    if (flat_optimizer == places.optimizer) saved.tree.root = root;
    if (!checkpoint.main().tensors.empty()) places.model.reset();
    if (!places.model && !places.optimizer) throw input_error("holds no model or optimizer, only {}", describe(root));
  }
  const std::string unsupported = saved.locate_tensors(places, options, checkpoint.notes);
  ReadOptions for_tree = options;
  if (!unsupported.empty()) {
    checkpoint.main().optimizer().unsupported = unsupported;
    for_tree.parts = Parts::model;
  }
  const Value tree = take_tree({checkpoint, saved.tree, source.catalog(), {}}, places, for_tree);
  return Value::dict({{"name", folder},
                      {"tree", tree},
                      {"whole_items", saved.whole_items},
                      {"flat_optimizer", flat_optimizer && flat_optimizer == places.optimizer}});
}

}  // namespace

bool is_in(Source& source, const std::string& folder) {
  return std::ranges::any_of(source.files(folder), [](const SourceFile* file) {
    return matches_glob("@(*.distcp|?(__+([0-9])).metadata)", base_name(file->name));
  });
}

Checkpoint read_folders(Source& source, const std::vector<std::string>& folders, const ReadOptions& options) {
  Checkpoint checkpoint;
  Value entries = Value::list();
  for (const std::string& folder : folders) {
    ReadOptions for_folder = options;
    if (folders.size() > 1) (entries.empty() ? for_folder.optimizer_key : for_folder.model_key).clear();
    entries.push_back(take_folder(source, folder, for_folder, checkpoint));
  }
  checkpoint.native = Value::dict({{"format", format_name}, {"version", native_version}, {"folders", entries}});
  return checkpoint;
}

void add_folder_to_state(Source& source, const std::string& folder, Checkpoint& checkpoint) {
  SavedTree saved(source, folder, false, checkpoint.notes);
  std::ignore = saved.locate_tensors({}, {.as_one_tree = true}, checkpoint.notes);
  if (checkpoint.state.has(folder)) throw input_error("has '{}' both as a folder and as an entry of its state", folder);
  checkpoint.state.set(folder, saved.tree.attach_to(checkpoint, saved.tree.root));
  checkpoint.native.get("folders").push_back(
      Value::dict({{"name", folder}, {"is_nested", true}, {"whole_items", saved.whole_items}}));
}

}  // namespace reshard::dcp
