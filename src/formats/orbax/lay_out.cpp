#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/orbax/orbax.hpp"
#include "formats/orbax/placing.hpp"
#include "formats/orbax/tree_files.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/state_file.hpp"
#include "storage/path.hpp"

namespace reshard::orbax {
namespace {

constexpr const char* standard_handler =
    "orbax.checkpoint._src.handlers.standard_checkpoint_handler.StandardCheckpointHandler";

/// Those of the items that are written. A lone tree has one, and not a dict.
Value handlers_for(const Placed& placed, const Checkpoint& checkpoint) {
  if (placed.trees.front().folder.empty()) return placed.handlers.is_text() ? placed.handlers : standard_handler;
  Value handlers = Value::dict();
  for (const Tree& tree : placed.trees)
    handlers.set(tree.folder, placed.handlers.has(tree.folder) ? placed.handlers.at(tree.folder) : standard_handler);
  for (const SideFile& file : checkpoint.side_files) {
    const std::string item = split(file.content.name, '/').front();
    if (placed.handlers.has(item)) handlers.set(item, placed.handlers.at(item));
  }
  return handlers;
}

/// Orbax would not find a step in the run's own folder, and could not restore a step that has another inside its item.
std::string objection_to_folder(bool has_items, const HasFile& has_file) {
  if (has_file("metadata/_ROOT_METADATA"))
    return "expected the folder of one step, found a run of Orbax; add the step's number to the destination";
  if (has_items && has_file(tree_metadata_name) && !has_file(step_metadata_name))
    return "expected the folder of a step, found one item of a step; name the folder above it, or a new folder";
  return "";
}

/// Orbax takes a save for finished by its time of commit, and in a bucket by its marks. The times are constants, so
/// that the bytes do not depend on the run.
Layout lay_out_step(Placed placed, const Checkpoint& checkpoint, const Value& state) {
  Layout layout{.claims = {std::string(state_file_name)}};
  const Value handlers = handlers_for(placed, checkpoint);
  layout.objection = std::bind_front(objection_to_folder, handlers.is_dict());
  for (Tree& tree : placed.trees) add_tree_files(std::move(tree), layout);
  Value metadata =
      Value::dict({{"item_handlers", handlers}, {"init_timestamp_nsecs", 1}, {"commit_timestamp_nsecs", 2}});
  for (const char* key : user_metadata_keys) {
    const Value value = state.get(fmt::format("{}.{}", step_metadata_name, key));
    metadata.set(key, value.is_none() ? Value::dict() : value);
  }
  const auto add_mark = [&](std::string name, std::string text) {
    layout.files.push_back(file_of_bytes(std::move(name), std::move(text)));
    layout.files.back().is_marker = true;
  };
  const std::string finished = "This save is finished.\n";
  for (const auto& item : family::Family::entries_of(handlers.is_dict() ? handlers : Value()))
    add_mark(join_path(item.first.as_text(), commit_mark), finished);
  add_mark(step_metadata_name, to_json(metadata, JsonStyle::compact));
  add_mark(commit_mark, finished);
  return layout;
}

void move_to_item(Placed& placed, const std::string& item) {
  if (!matches_glob("+([A-Za-z0-9_-])", item))
    throw usage_error("--item expects a name of letters, digits, '_' and '-', found '{}'", item);
  if (placed.trees.size() > 1)
    throw usage_error("--item applies to one tree, but the source has {}", placed.trees.size());
  placed.trees.front().folder = item;
}

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  std::optional<Placed> saved = place_as_saved(checkpoint, target.catalog);
  const bool is_as_saved = saved.has_value();
  Placed placed = saved ? std::move(*saved) : place_in_saved_item(checkpoint);
  if (target.settings.has("item")) move_to_item(placed, target.settings.at("item").as_text());
  const bool has_rest = placed.has_rest;
  Layout layout = lay_out_step(std::move(placed), checkpoint, checkpoint.state);
  if (auto file = has_rest ? lay_out_state_file(checkpoint, target.catalog, all_but_tensors(checkpoint, target.catalog))
                           : std::nullopt)
    layout.files.push_back(*file);
  if (!is_as_saved &&
      (!checkpoint.main().optimizer().tensors.empty() || checkpoint.native.get("format") == format.name))
    layout.notes.remark(
        "the tree follows the tensors' names, and is not one that a JAX job has saved; --like gives it the tree of a "
        "job");
  return layout;
}

Layout lay_out_for_maxtext(const Checkpoint& checkpoint, const Target& target) {
  Placed placed = place_by_names(checkpoint);
  move_to_item(placed, maxtext_item);
  if (!checkpoint.facts.rotary.empty())
    placed.trees.front().custom_metadata = Value::dict({{rotary_key, checkpoint.facts.rotary}});
  const Value custom = Value::dict({{"scan_layers", !target.settings.has(separate_layers_setting)}});
  Layout layout = lay_out_step(std::move(placed), checkpoint,
                               Value::dict({{fmt::format("{}.custom_metadata", step_metadata_name), custom}}));
  note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.main().extras);
  return layout;
}

}  // namespace reshard::orbax
