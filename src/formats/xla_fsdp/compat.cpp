#include "formats/xla_fsdp/compat.hpp"

#include "formats/xla_fsdp/file_names.hpp"
#include "formats/xla_fsdp/metadata.hpp"
#include "formats/xla_fsdp/xla_fsdp.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard::xla_fsdp {
namespace {

Layout without_other_state(Layout layout, const Checkpoint& checkpoint) {
  note_dropped_entries(layout.notes, "other state", checkpoint.state);
  if (!checkpoint.shard_state.empty())
    note_dropped_entries(layout.notes, "state of single shards", checkpoint.shard_state.front());
  return layout;
}

Layout lay_out_torchacc(const Checkpoint& checkpoint, const Target& target) {
  if (target.shards > 1) {
    Value files = Value::list();
    for (const char* part : {"model", "optimizer"}) {
      files.push_back(with_part(default_file(part), {"name"}, template_of_pattern(target.settings.at(part).as_text())));
    }
    Layout layout = lay_out_as(checkpoint, target, files);
    layout.claims.clear();  // The default folder is the source's, whose files have names of the same form.
    return without_other_state(std::move(layout), checkpoint);
  }
  Layout layout;
  if (!checkpoint.main().tensors.empty()) {
    layout.files.push_back(file_of_whole_tensors(target.settings.at("model").as_text(), checkpoint, target.catalog,
                                                 [](const StateDictWriter& writer) { return writer.model(); }));
  }
  if (!checkpoint.main().optimizer().empty()) {
    layout.files.push_back(file_of_whole_tensors(target.settings.at("optimizer").as_text(), checkpoint, target.catalog,
                                                 [](const StateDictWriter& writer) { return writer.optimizer(); }));
  }
  return without_other_state(std::move(layout), checkpoint);
}

Layout lay_out_xla_consolidated(const Checkpoint& checkpoint, const Target& target) {
  Value flattened = Value::dict();
  for (const Sharded& sharded : sharded_parameters(checkpoint.native.at("metadata"))) {
    for (const Sharded::Original& member : sharded.members) {
      if (sharded.is_flat) flattened.set(member.name, true);
    }
  }
  const auto build = [flattened](const StateDictWriter& writer) {
    const Value model = writer.model();
    Value ordered = Value::ordered_dict();
    for (const bool late : {false, true}) {
      for (const auto& [name, value] : model.entries()) {
        if (flattened.has(name) == late) ordered.set(name, value);
      }
    }
    return Value::dict({{"model", ordered}});
  };
  return {.files = {file_of_whole_tensors(target.settings.at("name").as_text(), checkpoint, target.catalog, build)}};
}

constexpr std::array torchacc_settings{Setting{"model"}, Setting{"optimizer"}};
constexpr std::array consolidated_settings{Setting{"name"}};

}  // namespace

const Format torchacc_output{.name = "torchacc",
                             .kind = Format::Kind::sharded,
                             .writer = {.lay_out = lay_out_torchacc, .settings = torchacc_settings},
                             .tool = "torchacc"};
const Format consolidated_output{.name = "xla-consolidate",
                                 .writer = {.lay_out = lay_out_xla_consolidated, .settings = consolidated_settings},
                                 .tool = "xla-consolidate"};

}  // namespace reshard::xla_fsdp
