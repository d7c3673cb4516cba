#include <algorithm>
#include <array>

#include "formats/dcp/dcp.hpp"
#include "formats/shared/dcp/flattening.hpp"
#include "formats/shared/dcp/folder_writer.hpp"
#include "model/value_walk.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/trainer_tree.hpp"

namespace reshard::dcp {
namespace {

Value default_folder() {
  return Value::dict(
      {{"name", ""}, {"tree", arrangement_of({TreePath{"model"}, TreePath{"optim"}})}, {"whole_items", Value::list()}});
}

FolderTree tree_of_folder(const Checkpoint& checkpoint, const Value& folder, const Catalog& catalog) {
  FolderTree tree = FolderTree::of(checkpoint, catalog, [&](const StateDictWriter& writer) {
    if (!folder.has("is_nested")) return build_tree(writer, folder.at("tree"));
    return checkpoint.state.has(folder.at("name")) ? writer.attached(checkpoint.state.at(folder.at("name")))
                                                   : Value::dict();
  });
  if (folder.get("flat_optimizer") == true && !checkpoint.main().optimizer().empty()) {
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
    notes.remark(
        "the data loader's state is kept for the old number of ranks. At another, torchtitan needs 'dataloader' in its "
        "checkpointer's exclude_from_loading (up to 0.3: --checkpoint.exclude_from_loading dataloader), and the data "
        "restarts at its first sample");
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
  const Value folders = native != nullptr ? native->at("folders") : Value::list({default_folder()});
  for (const Value& folder : folders.items()) {
    FolderTree tree = tree_of_folder(checkpoint, folder, target.catalog);
    if (native == nullptr && !checkpoint.main().optimizer().empty())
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

const Format torch_save_output{.name = "dcp-to-torch",
                               .writer = {.lay_out = lay_out_torch_save, .settings = torch_save_settings},
                               .tool = "dcp-to-torch"};

}  // namespace reshard::dcp
