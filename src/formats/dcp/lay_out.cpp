#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/dcp/flattening.hpp"
#include "formats/dcp/folder_writer.hpp"
#include "model/value_walk.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/trainer_tree.hpp"

namespace reshard::dcp {
namespace {

Value entries_under(const Value& dict, const Value& keys) {
  Value entries = Value::dict();
  for (const Value& key : keys.items()) {
    if (dict.has(key)) entries.set(key, dict.at(key));
  }
  return entries;
}

Value default_folder(const Checkpoint& checkpoint) {
  Value state_keys = Value::list();
  for (const auto& entry : checkpoint.state.entries()) state_keys.push_back(entry.first);
  return Value::dict({{"name", ""},
                      {"tree", arrangement_of({TreePath{"model"}, TreePath{"optim"}})},
                      {"state_keys", state_keys},
                      {"whole_items", Value::list()}});
}

/// `dcp.load` asks for every option that its own optimizer has, and for steps as tensors. The options added here change
/// nothing in training: AdamW sets `decoupled_weight_decay` again when it loads.
void suit_to_current_torch(const Value& optimizer, FolderTree& tree, Catalog& catalog, Notes& notes) {
  const Value adam_options = Value::dict({{"amsgrad", false},
                                          {"maximize", false},
                                          {"foreach", Value()},
                                          {"capturable", false},
                                          {"differentiable", false},
                                          {"fused", Value()},
                                          {"decoupled_weight_decay", false}});
  std::vector<std::string> added;
  for (Value group : optimizer.at("param_groups").items()) {
    if (!group.has("betas") || !group.has("eps")) continue;
    if (group.at("betas").is_sequence()) group.set("betas", Value::tuple(group.at("betas").items()));
    for (const auto& [option, value] : adam_options.entries()) {
      if (group.has(option)) continue;
      group.set(option, value);
      if (std::ranges::find(added, option.as_text()) == added.end()) added.push_back(option.as_text());
    }
  }
  if (!added.empty())
    notes.remark("torch's defaults stand for the Adam options that the source lacks: {}", join(added, ", "));
  if (optimizer.at("param_groups").empty())
    notes.remark("the source has no parameter groups, so leave 'param_groups' out of what dcp.load is given");
  for (const auto& entry : optimizer.at("state").entries()) {
    Value slots = entry.second;
    if (!slots.get("step").is_number()) continue;
    tree.leaves.push_back(
        {&tree.made.emplace_back(counter_as_tensor(tensor_of_number(slots.at("step"), catalog), catalog)), false});
    slots.set("step", Value::tensor(tree.leaves.size() - 1));
  }
}

FolderTree tree_of_folder(const Checkpoint& checkpoint, const Value& folder, const Catalog& catalog) {
  FolderTree tree;
  const auto add = [&](const Tensor& tensor) {
    tree.leaves.push_back({&tensor, !checkpoint.is_attached(tensor)});
    return Value::tensor(tree.leaves.size() - 1);
  };
  tree.root = build_tree({checkpoint, catalog, add}, folder.at("tree"),
                         entries_under(checkpoint.state, folder.at("state_keys")));
  if (folder.get("flat_optimizer") == true && !checkpoint.optimizer.empty()) {
    const TreePath path = folder.at("tree").at("optimizer_path").items();
    tree.root = with_part(tree.root, path, flatten_optimizer(*find_at(tree.root, path)));
  }
  return tree;
}

/// They stay as they were, for as many ranks as there were. The trainer restores their RNG state only at that size.
void add_rank_files(Layout& layout, const Checkpoint& checkpoint, const Value& files, const Catalog& catalog) {
  const RankedName name{files.at("prefix").as_text(), files.at("suffix").as_text()};
  layout.claims.push_back(name.glob());
  if (checkpoint.state.empty()) return;
  for (int64_t rank = 0; rank < std::min<int64_t>(files.at("count").as_integer(), 1 << 20); ++rank) {
    const auto build = [=, &checkpoint](const StateDictWriter& writer) {
      return writer.attached(entries_under(state_of_shard(checkpoint, rank), files.at("keys")));
    };
    layout.files.push_back(file_of_whole_tensors(name.of(rank), checkpoint, catalog, build));
  }
}

void note_loader_state(const Checkpoint& checkpoint, Notes& notes) {
  bool found = false;
  visit(checkpoint.state, [&](const Value& part) { found = found || part.has("dp_rank_0"); });
  if (found)
    notes.remark("the data loader's state is kept for the old number of ranks; leave it out when resuming at another");
}

Layout lay_out_torch_save(const Checkpoint& checkpoint, const Target& target) {
  return {.files = {file_of_whole_tensors(
              target.settings.at("name").as_text(), checkpoint, target.catalog,
              [](const StateDictWriter& writer) { return writer.attached(writer.checkpoint.state); })}};
}

constexpr std::array torch_save_settings{Setting{"name"}};

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  Layout layout{.shards = target.shards};
  const Value* native = checkpoint.native_of(format_name, native_version);
  const Value folders = native != nullptr ? native->at("folders") : Value::list({default_folder(checkpoint)});
  for (const Value& folder : folders.items()) {
    FolderTree tree = tree_of_folder(checkpoint, folder, target.catalog);
    if (native == nullptr && !checkpoint.optimizer.empty())
      suit_to_current_torch(tree.root.at("optim"), tree, target.catalog, layout.notes);
    if (!tree.root.empty()) add_folder(layout, folder.at("name").as_text(), std::move(tree), folder.at("whole_items"));
  }
  if (native != nullptr && native->has("rank_files")) {
    add_rank_files(layout, checkpoint, native->at("rank_files"), target.catalog);
  } else if (!checkpoint.shard_state.empty()) {
    note_dropped_entries(layout.notes, "state of single shards", checkpoint.shard_state.front());
  }
  if (target.shards != checkpoint.shards) note_loader_state(checkpoint, layout.notes);
  return layout;
}

const Format torch_save_output{.name = "dcp-to-torch", .lay_out = lay_out_torch_save, .settings = torch_save_settings};

}  // namespace reshard::dcp
