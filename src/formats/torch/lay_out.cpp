#include <algorithm>

#include "codec/torch_tensors.hpp"
#include "codec/torch_writer.hpp"
#include "formats/torch/torch.hpp"
#include "model/value_walk.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/state_dict_writer.hpp"
#include "pytorch/state_file.hpp"
#include "pytorch/trainer_tree.hpp"

namespace reshard::torch_save {
namespace {

/// A scheduler that computes with NumPy leaves NumPy scalars in the groups. They are worth the same as Python's.
Value with_python_numbers(const Value& tree) { return rewrite(tree, number_of_numpy_scalar); }

/// The entries of a dict that the default `torch.load` accepts, or those that it refuses.
Value entries_where(const Value& dict, bool loadable) {
  Value entries = dict.is_ordered() ? Value::ordered_dict() : Value::dict();
  for (const auto& [key, value] : dict.entries()) {
    const Value plain = with_python_numbers(value);
    if (loads_with_weights_only(Value::tuple({key, plain})) == loadable) entries.set(key, loadable ? plain : value);
  }
  if (loads_with_weights_only(dict.attributes()) == loadable) entries.set_attributes(dict.attributes());
  return entries;
}

Value loadable_optimizer(const Value& state_dict) {
  Value state = Value::dict();
  for (const auto& [key, slots] : state_dict.at("state").entries()) state.set(key, entries_where(slots, true));
  Value groups = Value::list();
  for (const Value& group : state_dict.at("param_groups").items()) groups.push_back(entries_where(group, true));
  return entries_where(with_part(with_part(state_dict, {"state"}, state), {"param_groups"}, groups), true);
}

LeftOut unloadable_parts(const Checkpoint& checkpoint, Notes& notes) {
  LeftOut parts{.model_extras = entries_where(checkpoint.main().extras, false),
                .optimizer_keys = entries_where(checkpoint.main().optimizer().other_keys, false)};
  const auto note = [&](const Value& moved, std::string_view file) {
    for (const auto& entry : moved.entries()) {
      notes.remark("{} is in state.pt, since torch.load would refuse {} with it", describe(entry.first), file);
    }
    return moved;
  };
  note(parts.model_extras, "model.pt");
  note(parts.optimizer_keys, "optimizer.pt");
  for (const ParameterGroup& group : checkpoint.main().optimizer().groups) {
    parts.groups.push_back(note(entries_where(group.options, false), "optimizer.pt"));
  }
  for (const auto& [name, slots] : checkpoint.main().optimizer().other_slots.entries()) {
    if (const Value moved = note(entries_where(slots, false), "optimizer.pt"); !moved.empty())
      parts.slots.set(name, moved);
  }
  return parts;
}

/// The files of a template, each with its own tree.
Layout lay_out_like(const Checkpoint& checkpoint, const Value& files, const Catalog& catalog) {
  Layout layout;
  for (const Value& file : files.items()) {
    const auto build = [file](const StateDictWriter& writer) { return build_tree(writer, file); };
    layout.files.push_back(file_of_whole_tensors(file.at("name").as_text(), checkpoint, catalog, build));
  }
  return layout;
}

/// As Lightning saves it on one device. Its sharded strategies have the further optimizers under keys of their own.
Value tree_of_lightning(const StateDictWriter& writer) {
  const Optimizer& main = writer.checkpoint.main().optimizer();
  Value tree = writer.attached(writer.checkpoint.state);
  Value optimizers = tree.has("optimizer_states") ? tree.at("optimizer_states").shallow_copy() : Value::list({Value()});
  for (std::string key; tree.has(key = fmt::format("optimizer_{}", optimizers.items().size()));) {
    optimizers.push_back(tree.at(key));
    tree = tree.without({key});
  }
  const auto place = std::ranges::find_if(optimizers.items(), &Value::is_none);
  if (place != optimizers.items().end() && !main.empty())
    optimizers.set_item(place - optimizers.items().begin(), writer.optimizer(ids_by_name(main)));
  if (!main.empty()) tree.set("optimizer_states", optimizers);
  tree.set("state_dict", writer.model());
  return tree;
}

Layout lay_out_one_file(const Checkpoint& checkpoint, const std::string& name, const Catalog& catalog) {
  const auto build = [](const StateDictWriter& writer) {
    if (writer.checkpoint.state.has("pytorch-lightning_version")) return tree_of_lightning(writer);
    return build_tree(writer, arrangement_of({TreePath{"model"}, TreePath{"optimizer"}}));
  };
  Layout layout{.files = {file_of_whole_tensors(name, checkpoint, catalog, build)}};
  layout.files.back().is_marker = true;
  if (!checkpoint.shard_state.empty())
    note_dropped_entries(layout.notes, "state of single shards", checkpoint.shard_state.front());
  return layout;
}

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  if (const Value* name = target.settings.find(one_file_setting))
    return lay_out_one_file(checkpoint, name->as_text(), target.catalog);
  if (const Value* native = checkpoint.native_of("torch", 1))
    return lay_out_like(checkpoint, native->at("files"), target.catalog);
  Layout layout{.claims = {"model.pt", "optimizer.pt", std::string(state_file_name)}};
  if (!checkpoint.main().tensors.empty()) {
    layout.files.push_back(
        file_of_whole_tensors("model.pt", checkpoint, target.catalog,
                              [](const StateDictWriter& writer) { return entries_where(writer.model(), true); }));
    layout.files.back().is_marker = true;
  }
  if (!checkpoint.main().optimizer().empty()) {
    layout.files.push_back(
        file_of_whole_tensors("optimizer.pt", checkpoint, target.catalog,
                              [](const StateDictWriter& writer) { return loadable_optimizer(writer.optimizer()); }));
  }
  if (auto file = lay_out_state_file(checkpoint, target.catalog, unloadable_parts(checkpoint, layout.notes)))
    layout.files.push_back(*file);
  return layout;
}

}  // namespace reshard::torch_save
