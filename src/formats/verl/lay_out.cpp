#include <algorithm>

#include "base/text.hpp"
#include "formats/verl/role.hpp"
#include "formats/verl/verl.hpp"
#include "pytorch/dropped.hpp"
#include "storage/path.hpp"

namespace reshard::verl {
namespace {

/// The SFT trainer has one for each rank. They count batches, so if they are equal they hold for any ranks.
void add_loader_files(Layout& layout, const Checkpoint& checkpoint, const Target& target) {
  std::vector<const SideFile*> files;
  for (const SideFile& file : checkpoint.side_files) {
    if (matches_glob("data_+([0-9]).pt", file.content.name)) files.push_back(&file);
  }
  if (files.empty() || target.shards == checkpoint.shards) return;
  const auto text_of = [&](const SideFile* file) { return checkpoint.side_text(file->content.name, target.catalog); };
  const bool are_equal =
      text_of(files.front()) && std::ranges::count(files, text_of(files.front()), text_of) == std::ssize(files);
  for (const SideFile* file : files) layout.placed_side_files.push_back(file->content.name);
  for (int rank = 0; are_equal && rank < target.shards; ++rank)
    layout.files.emplace_back(file_of_tensor(files.front()->content)).name =
        join_path(layout.folder, fmt::format("data_{}.pt", rank));
  if (!are_equal)
    layout.notes.dropped("the data loaders' files, which belong to the old ranks, so the epoch's data restarts");
}

void add_side_files(Layout& layout, const Checkpoint& checkpoint, const std::string& main_folder) {
  for (const SideFile& file : checkpoint.side_files) {
    const std::string& name = file.content.name;
    if (std::ranges::count(layout.placed_side_files, name) != 0) continue;
    const std::string of_model = name == lora_settings_name ? main_folder : join_path(main_folder, model_folder);
    layout.files.emplace_back(file_of_tensor(file.content)).name =
        join_path(file.describes_model ? of_model : layout.folder, name);
    layout.placed_side_files.push_back(name);
  }
}

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  const Value* native = checkpoint.native_of(format_name, native_version);
  if (native == nullptr)
    throw usage_error("--to verl needs to know how the job wraps its model; give one of its checkpoints with --like");
  Layout layout{.shards = target.shards};
  if (native->at("run") == true) {
    layout.folder = fmt::format("{}{}", step_prefix, checkpoint.step.value_or(0));
    layout.pointers.push_back({std::string(pointer_name), std::to_string(checkpoint.step.value_or(0))});
  } else {
    layout.notes.remark("verl takes the step from the path, so the output must lie in a folder named {}<step>",
                        step_prefix);
  }
  const std::vector<Value::Entry>& roles = native->at("roles").entries();
  auto main = std::make_shared<Checkpoint>(Checkpoint{.parts = {checkpoint.main()},
                                                      .state = checkpoint.state,
                                                      .shard_state = checkpoint.shard_state,
                                                      .attached = checkpoint.attached});
  for (const auto& [key, account] : std::span(roles).subspan(1)) {
    const std::string& name = key.as_text();
    if (!checkpoint.state.has(name)) continue;
    add_role_files(layout, folder_of_role(layout.folder, name),
                   std::make_shared<const Checkpoint>(nested_role(checkpoint, name, target.catalog)), account, target);
    main->state = main->state.without({name});
    for (Value& own : main->shard_state) own = own.without({name + "_rng"});
  }
  const auto& [main_name, account] = roles.front();
  if (!account.has("has_extra_state")) note_dropped_entries(layout.notes, "the trainer's state", main->state);
  const std::string main_folder = folder_of_role(layout.folder, main_name.as_text());
  add_role_files(layout, main_folder, main, account, target);
  add_loader_files(layout, checkpoint, target);
  add_side_files(layout, checkpoint, main_folder);
  return layout;
}

}  // namespace reshard::verl
