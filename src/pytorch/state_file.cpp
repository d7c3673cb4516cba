#include "pytorch/state_file.hpp"

#include <algorithm>

#include "codec/torch_tensors.hpp"
#include "codec/torch_writer.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard {
namespace {

constexpr int64_t version = 1;
constexpr std::string_view version_key = "reshard_state_version";

void fill_in(Value& dict, const Value& more) {
  if (more.is_none()) return;
  dict = dict.shallow_copy();
  for (const auto& [key, value] : more.entries()) {
    if (!dict.has(key)) dict.set(key, value);
  }
  if (!more.attributes().is_none()) dict.set_attributes(more.attributes());
}

void restore_groups(Optimizer& optimizer, const Value& groups) {
  for (size_t i = 0; i < groups.items().size(); ++i) {
    const Value& group = groups.item(i);
    if (i < optimizer.groups.size()) {
      fill_in(optimizer.groups[i].options, group);
    } else if (group.has("params")) {
      optimizer.groups.push_back({options_of_group(group), group.at("params").as_texts()});
    }
  }
}

void restore_slots(Optimizer& optimizer, const Value& slots, Catalog& catalog) {
  for (Tensor& tensor : optimizer.tensors) {
    const Value number = slots.get(tensor.name).get(tensor.slot);
    if (!number.is_number() || !tensor.shape.empty()) continue;
    const Tensor plain = tensor_of_number(number, catalog);
    tensor.pieces = plain.pieces;
    tensor.dtype = plain.dtype;
    tensor.plain_number = true;
  }
  for (const auto& [name, of_parameter] : slots.entries()) {
    for (const auto& [slot, value] : of_parameter.entries()) {
      if (!value.is_number()) add_plain_slot(optimizer, name.as_text(), slot.as_text(), value, catalog);
    }
  }
}

void restore(Checkpoint& checkpoint, const Value& root, Catalog& catalog) {
  if (const int64_t found = root.at(version_key).as_integer(); found != version) {
    throw input_error("has version {}, but this reshard reads version {}; upgrade reshard", found, version);
  }
  fill_in(checkpoint.state, root.get("state"));
  fill_in(checkpoint.main().extras, root.get("model_extras"));
  fill_in(checkpoint.main().optimizer().other_keys, root.get("optimizer_keys"));
  if (root.has("shard_state")) checkpoint.shard_state = root.at("shard_state").items();
  if (root.has("optimizer_groups")) restore_groups(checkpoint.main().optimizer(), root.at("optimizer_groups"));
  if (root.has("optimizer_slots")) restore_slots(checkpoint.main().optimizer(), root.at("optimizer_slots"), catalog);
  if (root.get("optimizer_naming") == "ids") checkpoint.main().optimizer().naming = Optimizer::Naming::ids;
  if (root.has("training_dtype")) checkpoint.training_dtype = dtype_of_global(root.at("training_dtype"));
  checkpoint.native = root.get("native");
}

}  // namespace

LeftOut all_but_tensors(const Checkpoint& checkpoint, const Catalog& catalog) {
  const Optimizer& optimizer = checkpoint.main().optimizer();
  LeftOut parts{checkpoint.main().extras, {}, optimizer.other_slots.shallow_copy(), optimizer.other_keys};
  for (const ParameterGroup& group : optimizer.groups) {
    parts.groups.push_back(with_part(group.options, {"params"}, Value::list_of(group.parameters)));
  }
  for (const Tensor& tensor : optimizer.tensors) {
    if (!tensor.plain_number) continue;
    parts.slots.set(tensor.name,
                    with_part(parts.slots.get(tensor.name), {tensor.slot}, number_of_tensor(tensor, catalog)));
  }
  return parts;
}

std::optional<OutputFile> lay_out_state_file(const Checkpoint& checkpoint, const Catalog& catalog,
                                             const LeftOut& left_out) {
  Value root = Value::dict({{version_key, version}});
  const auto keep = [&](std::string_view key, const Value& part) {
    if (!part.empty() || (part.is_dict() && !part.attributes().is_none())) root.set(key, part);
  };
  keep("state", checkpoint.state);
  keep("shard_state", Value::list(checkpoint.shard_state));
  keep("model_extras", left_out.model_extras);
  if (!std::ranges::all_of(left_out.groups, &Value::empty)) keep("optimizer_groups", Value::list(left_out.groups));
  keep("optimizer_slots", left_out.slots);
  keep("optimizer_keys", left_out.optimizer_keys);
  if (checkpoint.main().optimizer().naming == Optimizer::Naming::ids) keep("optimizer_naming", "ids");
  if (checkpoint.training_dtype) root.set("training_dtype", torch_dtype(*checkpoint.training_dtype));
  keep("native", checkpoint.native);
  if (root.entries().size() == 1) return std::nullopt;
  return file_of_whole_tensors(std::string(state_file_name), checkpoint, catalog,
                               [root](const StateDictWriter& writer) { return writer.attached(root); });
}

void read_state_file(Source& source, Checkpoint& checkpoint) {
  const SourceFile* file = source.find(std::string(state_file_name));
  if (file == nullptr) return;
  const auto mentions_version = [](const Window& bytes) { return torch_archive_mentions(bytes, version_key); };
  if (!source.wrote(*file) && source.filter({file}, mentions_version).empty()) return;
  const TensorTree tree = read_tree(source, *file);
  blame(file->path, [&] { restore(checkpoint, tree.attach_to(checkpoint, tree.root), source.catalog()); });
}

}  // namespace reshard
