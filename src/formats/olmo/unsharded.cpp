#include "formats/olmo/keyed_safetensors.hpp"
#include "formats/olmo/olmo.hpp"
#include "formats/olmo/trainer.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/state_dict_reader.hpp"

namespace reshard::olmo {
namespace {

/// OLMo takes the safetensors file where there are both.
const SourceFile* file_of(Source& source, const std::string& part) {
  const SourceFile* file = source.find(part + ".safetensors");
  return file != nullptr ? file : source.find(part + ".pt");
}

TensorTree read_part(Source& source, const SourceFile& file) {
  return file.name.ends_with(".pt") ? read_tree(source, file) : read_keyed_safetensors(source, file);
}

const SourceFile* trainer_file(Source& source) {
  const SourceFile* file = source.find("train.pt");
  return file != nullptr ? file : source.find("other.pt");
}

bool is_unsharded(Source& source, const SourceFile* model) {
  if (model == nullptr) return false;
  if (source.wrote(*model)) return source.manifest()->format.starts_with("olmo");
  if (model->name.ends_with(".safetensors")) return is_keyed_safetensors(source, *model);
  return source.find("config.yaml") != nullptr ? file_of(source, "optimizer") == nullptr
                                               : file_of(source, "optim") != nullptr && trainer_file(source) != nullptr;
}

Layout lay_out(const Checkpoint& checkpoint, const Target& target,
               const std::function<Value(const StateDictWriter&)>& optimizer) {
  check_is_loadable(checkpoint);
  Layout layout{.claims = {"@(model|optim).@(pt|safetensors)", "@(train|other).pt"}};
  const auto add = [&](const std::string& part, const std::function<Value(const StateDictWriter&)>& build) {
    layout.files.push_back(target.settings.has("safe-tensors")
                               ? keyed_safetensors_file(part + ".safetensors", checkpoint, target.catalog, build)
                               : file_of_whole_tensors(part + ".pt", checkpoint, target.catalog, build));
  };
  add("model", [](const StateDictWriter& writer) { return writer.model(); });
  layout.files.back().is_marker = true;
  if (!checkpoint.main().optimizer().empty()) add("optim", optimizer);
  if (checkpoint.state.empty() && checkpoint.main().optimizer().empty()) return layout;

  const Value state = trainer_state(checkpoint, layout.notes);
  layout.files.push_back(
      file_of_whole_tensors("train.pt", checkpoint, target.catalog,
                            [state](const StateDictWriter& writer) { return writer.attached(state); }));
  if (state_of_shard(checkpoint, 0).has("rng"))
    layout.notes.dropped("'rng', since all ranks would restore the same one from an unsharded folder");
  if (!checkpoint.shard_state.empty())
    note_dropped_entries(layout.notes, "state of single shards", checkpoint.shard_state.front().without({"rng"}));
  return layout;
}

/// From the two newer layouts, the script's optimizer is keyed by id, and from `local` its names have no wrappers.
Value optimizer_of_script(const StateDictWriter& writer) {
  const Checkpoint& checkpoint = writer.checkpoint;
  if (checkpoint.format != "olmo-local" && checkpoint.format != "olmo-core") return optimizer_state(writer);
  Value state_dict = optimizer_state(writer, ids_by_name(checkpoint.main().optimizer()));
  for (size_t i = 0; checkpoint.format == "olmo-local" && i < checkpoint.main().optimizer().groups.size(); ++i) {
    Value group = state_dict.at("param_groups").item(i);
    group.set("param_names", Value::list_of(checkpoint.main().optimizer().groups[i].parameters));
  }
  return state_dict;
}

Layout lay_out_as_script(const Checkpoint& checkpoint, const Target& target) {
  Layout layout = lay_out(checkpoint, target, optimizer_of_script);
  if (const auto config = checkpoint.side_text("config.yaml", target.catalog)) {
    layout.files.push_back(file_of_bytes("config.yaml", std::string(*config)));
    layout.files.back().is_side = true;
  }
  return layout;
}

bool detect_unsharded(Source& source, const ReadOptions& /*options*/) {
  return found_or_damaged([&] { return is_unsharded(source, file_of(source, "model")); });
}

Checkpoint read_unsharded(Source& source, const ReadOptions& options) {
  const SourceFile* model = file_of(source, "model");
  Checkpoint checkpoint;
  const auto take = [&](const SourceFile* file, const auto& step) {
    if (file == nullptr) return;
    const TensorTree tree = read_part(source, *file);
    blame(file->path, [&] {
      step(StateDictReader{checkpoint, tree, source.catalog(), {.is_final = source.wrote(*file)}, false}, tree);
    });
  };
  take(model, [](const StateDictReader& reader, const TensorTree& tree) {
    if (!is_state_dict(tree.root))
      throw input_error("expected a state dict, found {}; try --from torch", describe(tree.root));
    reader.take_model(tree.root);
  });
  if (options.parts != Parts::model) {
    take(file_of(source, "optim"),
         [&](const StateDictReader& reader, const TensorTree& tree) { reader.take_optimizer(tree.root, options); });
  }
  take(trainer_file(source), [&](const StateDictReader& /*reader*/, const TensorTree& tree) {
    checkpoint.state = tree.attach_to(checkpoint, tree.root).without({});
  });
  take_config(source, checkpoint);
  return checkpoint;
}

Layout lay_out_unsharded(const Checkpoint& checkpoint, const Target& target) {
  Layout layout = lay_out(checkpoint, target, [](const StateDictWriter& writer) { return optimizer_state(writer); });
  if (!checkpoint.main().optimizer().empty())
    layout.notes.remark("OLMo resumes from this layout if the folder's name ends in -unsharded");
  return layout;
}

std::optional<RunPointers> unsharded_pointers(const std::string& folder_name, std::span<const std::string> /*files*/) {
  return RunPointers{{{"latest-unsharded", folder_name, true}}};
}

constexpr std::array unsharded_settings{
    Setting{"safe-tensors", "", "write the model and the optimizer as OLMo's kind of safetensors"}};

}  // namespace

const Format unsharded_format{
    .name = "olmo",
    .summary = "OLMo's unsharded folder",
    .detect = detect_unsharded,
    .read = read_unsharded,
    .writer = {.lay_out = lay_out_unsharded, .settings = unsharded_settings, .run_pointers = unsharded_pointers},
    .companions = "@(optim|train|other).@(pt|safetensors)"};

const Format unshard_output{
    .name = "olmo", .writer = {.lay_out = lay_out_as_script, .settings = unsharded_settings}, .tool = "olmo-unshard"};

}  // namespace reshard::olmo
