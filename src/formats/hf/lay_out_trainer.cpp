/// A checkpoint of Trainer's on one device, under DDP, or with FSDP's full state dict.
#include "formats/hf/hf.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/state_dict_writer.hpp"
#include "pytorch/weight_files.hpp"

namespace reshard::hf {
namespace {

Layout lay_out_trainer(const Checkpoint& checkpoint, const Target& target) {
  const Value& native = checkpoint.native;
  Layout layout;
  const auto optimizer = [has_ids = native.at("has_ids") == true](const StateDictWriter& writer) {
    return writer.optimizer(has_ids ? ids_by_name(writer.checkpoint.main().optimizer()) : Value());
  };
  layout.files.push_back(
      file_of_whole_tensors(native.at("optimizer").as_text(), checkpoint, target.catalog, optimizer));
  if (native.at("weights").is_text())
    layout.files.push_back(file_of_whole_tensors(native.at("weights").as_text(), checkpoint, target.catalog,
                                                 [](const StateDictWriter& writer) { return writer.model(); }));
  std::vector<const Tensor*> tensors = pointers_to(checkpoint.main().tensors);
  std::erase_if(tensors, [](const Tensor* tensor) { return !tensor->tied_to.empty(); });
  add_weight_files(layout, tensors, target.size("max-shard-size"), Container::safetensors);
  note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.main().extras);
  return layout;
}

constexpr std::array trainer_settings{settings.front()};

}  // namespace

const Format format_of_trainer{.name = "hf", .writer = {.lay_out = lay_out_trainer, .settings = trainer_settings}};

}  // namespace reshard::hf
