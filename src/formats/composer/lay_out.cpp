#include <algorithm>

#include "base/text.hpp"
#include "codec/tar.hpp"
#include "codec/torch_writer.hpp"
#include "formats/composer/composer.hpp"
#include "formats/shared/dcp/folder_writer.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/trainer_tree.hpp"

namespace reshard::composer {
namespace {

std::string layout_for(const Value& native, const Target& target) {
  if (const Value* given = target.settings.find("layout")) {
    if (*given != "mono" && *given != "dcp" && *given != "deepspeed")
      throw usage_error("--layout expects mono, dcp or deepspeed, found {}", describe(*given));
    return given->as_text();
  }
  const Value saved = native.get("layout");
  return saved.is_none() ? "mono" : saved == "sharded" ? "dcp" : saved.as_text();
}

Value state_from_another_format(const Checkpoint& checkpoint, Notes& notes) {
  note_dropped_entries(notes, "other state", checkpoint.state);
  if (!checkpoint.shard_state.empty())
    note_dropped_entries(notes, "state of single shards", checkpoint.shard_state.front());
  Value state = Value::dict();
  if (checkpoint.step && !checkpoint.main().optimizer().empty()) {
    notes.guessed(
        "the timestamp is batch {} of the first epoch, with no samples or tokens counted; --like works those out",
        *checkpoint.step);
    const Value time = Value::dict({{"epoch", 0},
                                    {"batch", *checkpoint.step},
                                    {"sample", 0},
                                    {"token", 0},
                                    {"batch_in_epoch", *checkpoint.step},
                                    {"sample_in_epoch", 0},
                                    {"token_in_epoch", 0}});
    state.set("timestamp", Value::dict({{"Timestamp", time}}));
  }
  return Value::dict({{"state", state}});
}

/// Composer's tree without the model and the optimizer. A rank that has no entry in `rng` keeps its fresh seed.
Value own_state(const Checkpoint& checkpoint, const Value& native, int shards, Notes& notes) {
  if (native.is_none()) return state_from_another_format(checkpoint, notes);
  Value root = native.at("layout") == "deepspeed" ? Value::dict() : checkpoint.state.shallow_copy();
  for (const char* key : {"state", "rng", "seed"}) {
    if (checkpoint.state.has(key)) root.set(key, checkpoint.state.at(key));
  }
  Value rng = Value::list();
  for (const Value& of_shard : checkpoint.shard_state) {
    if (of_shard.has("rng") && std::ssize(rng.items()) < shards) rng.push_back(of_shard.at("rng"));
  }
  if (!rng.empty()) root.set("rng", rng);
  note_shard_state(notes, checkpoint, shards);
  return root;
}

/// Names are the keys that every version takes with FSDP, and recent ones always. An old tree keeps its own.
Value arrangement_for(const Checkpoint& checkpoint, const Value& native, const std::string& layout,
                      const Target& target) {
  Value saved = native.get("tree");
  if (native.get("layout") == layout && !target.settings.has("optimizer-class")) return saved;
  Value type = target.settings.get("optimizer-class");
  if (type.is_none() && saved.has("optimizer_path") && !saved.at("optimizer_path").empty())
    type = saved.at("optimizer_path").items().back();
  if (type.is_none() && !checkpoint.main().optimizer().empty()) {
    throw usage_error(
        "Composer loads an optimizer only under the name of its class, which the source does not record; give it with "
        "--optimizer-class");
  }
  if (checkpoint.main().optimizer().naming != Optimizer::Naming::known)
    throw input_error("this layout needs names for the optimizer's ids; list them for --optimizer-names");
  return arrangement_of({TreePath{"state", "model"}, TreePath{"state", "optimizers", type}});
}

std::string stem_of(const Value& state) {
  const Value own = state.get("state");
  const Value time = own.has("timer") ? own.at("timer").get("Timer") : own.get("timestamp").get("Timestamp");
  const auto number = [&](const char* key) { return time.get(key).is_integer() ? time.at(key).as_integer() : 0; };
  return fmt::format("ep{}-ba{}", number("epoch"), number("batch"));
}

void add_tars(Layout& layout, const Checkpoint& checkpoint, const Value& native, const Value& state,
              const Target& target) {
  const bool was_deepspeed = native.get("layout") == "deepspeed";
  const Value* arrangement =
      was_deepspeed ? native.find("deepspeed") : checkpoint.native_of(zero::format_name, zero::native_version);
  const auto files = std::make_shared<const std::vector<zero::TagFile>>(
      zero::tag_files(checkpoint, arrangement,
                      arrangement != nullptr ? checkpoint.state.without({"state", "rng", "seed"}) : Value::dict(), {},
                      target, layout.notes));
  const std::string states_file =
      native.get("states_file") == "mosaic_states.pt" ? "mosaic_states.pt" : "composer_states.pt";
  for (int rank = 0; rank < target.shards; ++rank) {
    const auto describe = [=, &checkpoint] {
      FileContent tar;
      const auto add_states = [&](FileContent& out) {
        TorchWriter archive;
        archive.write(write_attached(checkpoint, state, [&](const Tensor& tensor) { return archive.add(tensor); }),
                      out);
      };
      // The ranks of a node unpack into one folder. Without these entries Python races to make it, and a rank fails.
      for (const char* folder : {"", "deepspeed"}) add_tar_folder(tar, folder);
      if (rank == 0) add_tar_member(tar, states_file, add_states);
      for (const zero::TagFile& file : *files) {
        if (file.shard.value_or(0) == rank) add_tar_member(tar, "deepspeed/" + file.name, file.append);
      }
      finish_tar(tar);
      return tar;
    };
    // Every node unpacks rank 0's, for the model and the state.
    layout.files.push_back({fmt::format("{}-rank{}.pt.tar", stem_of(state), rank), describe,
                            rank == 0 ? std::nullopt : std::optional(rank), rank == 0});
  }
}

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  const Value* stored = checkpoint.native_of(format_name, native_version);
  const Value native = stored != nullptr ? *stored : Value();
  const std::string kind = layout_for(native, target);
  Layout layout{.can_join_run = kind != "dcp", .shards = target.shards};
  const Value state = own_state(checkpoint, native, target.shards, layout.notes);
  if (kind != "dcp") layout.claims = {stem_of(state) + "-rank+([0-9]).pt?(.tar)"};
  if (kind == "deepspeed") {
    add_tars(layout, checkpoint, native, state, target);
    layout.notes.remark("the load_path is {}-rank{{rank}}.pt.tar in the destination", stem_of(state));
    return layout;
  }
  if (native.get("layout") == "deepspeed")
    note_dropped_entries(layout.notes, "DeepSpeed's own state", checkpoint.state.without({"state", "rng", "seed"}));
  const Value arrangement = arrangement_for(checkpoint, native, kind, target);
  const auto build = [=](const StateDictWriter& writer) { return build_tree(writer, arrangement, state); };
  if (kind == "mono") {
    layout.files.push_back(file_of_whole_tensors(stem_of(state) + "-rank0.pt", checkpoint, target.catalog, build));
    return layout;
  }
  dcp::FolderTree tree = dcp::FolderTree::of(checkpoint, target.catalog, build);
  if (native.get("layout") != "dcp" && !checkpoint.main().optimizer().empty()) {
    dcp::suit_to_current_torch(*find_at(tree.root, arrangement.at("optimizer_path").items()), tree, target.catalog,
                               layout.notes);
  }
  dcp::add_folder(layout, "", std::move(tree), native.has("whole_items") ? native.at("whole_items") : Value::list());
  return layout;
}

std::optional<RunPointers> run_pointers(const std::string& folder_name, std::span<const std::string> files) {
  RunPointers run{.lie_inside = true};
  for (const std::string& name : files) {
    if (!matches_glob("+([!/])-rank+([0-9])?(.*)", name) || name.ends_with(".json")) continue;
    const std::optional<Range> rank = number_after(name, "rank");
    const bool is_archive = contains(name.substr(rank->end), ".tar") || name.ends_with(".tgz");
    run.pointers.push_back(
        {fmt::format("latest-rank{}.pt{}", name.substr(rank->begin, rank->size()), is_archive ? ".tar" : ""), name,
         true});
  }
  return run.pointers.empty() ? RunPointers{{{"latest-rank0.pt", folder_name, true}}} : run;
}

}  // namespace reshard::composer
