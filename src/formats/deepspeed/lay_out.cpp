#include <algorithm>

#include "base/text.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "pytorch/dropped.hpp"
#include "storage/path.hpp"

namespace reshard::deepspeed {

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  const Value* native = checkpoint.native_of(zero::format_name, zero::native_version);
  if (native == nullptr) native = checkpoint.native.find(zero::format_name);  // Composer wraps it.
  const Value steps = checkpoint.state.get("global_steps");
  Value tag = target.settings.has("tag") ? target.settings.at("tag") : native != nullptr ? native->get("tag") : Value();
  if (tag.is_none())
    tag = fmt::format("global_step{}", steps.is_integer() ? steps.as_integer() : checkpoint.step.value_or(0));
  if (!stays_inside(tag.as_text()) || tag == "latest")
    throw usage_error("expected the name of a folder for the tag, found {}", describe(tag));

  Layout layout{.claims = {escape_glob(tag.as_text()) + "/*mp_rank_*_states.pt"},
                .folder = tag.as_text(),
                .pointers = {{"latest", tag.as_text()}},
                .shards = target.shards};
  for (const zero::TagFile& file :
       zero::tag_files(checkpoint, native, checkpoint.state, checkpoint.shard_state, target, layout.notes)) {
    const auto describe = [append = file.append] {
      FileContent content;
      append(content);
      return content;
    };
    layout.files.push_back(
        {join_path(layout.folder, file.name), describe, file.shard, file.name.ends_with("model_states.pt")});
  }
  if (contains(layout.files.front().name, "zero_pp_rank")) {
    note_shard_state(layout.notes, checkpoint, target.shards);
  } else if (!checkpoint.shard_state.empty()) {
    note_dropped_entries(layout.notes, "state of single shards", checkpoint.shard_state.front());
  }
  return layout;
}

std::optional<RunPointers> run_pointers(const std::string& folder_name, std::span<const std::string> files) {
  const auto is_at_top = [](const std::string& name) { return matches_glob("*([!/])model_states.pt", name); };
  return std::ranges::any_of(files, is_at_top) ? std::optional(RunPointers{{{"latest", folder_name}}}) : std::nullopt;
}

}  // namespace reshard::deepspeed
