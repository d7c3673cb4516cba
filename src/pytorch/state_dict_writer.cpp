#include "pytorch/state_dict_writer.hpp"

#include "base/text.hpp"
#include "codec/torch_writer.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard {
namespace {

Value key_of(const Value& name, const Value& keys) { return keys.has(name) ? keys.at(name) : name; }

bool keeps_all_parameters(const Optimizer& optimizer, const Value& keys) {
  const Value now = ids_by_name(optimizer);
  return now.entries().size() == keys.entries().size() &&
         std::ranges::all_of(now.entries(), [&](const Value::Entry& entry) { return keys.has(entry.first); });
}

}  // namespace

Value ids_by_name(const Optimizer& optimizer) {
  Value ids = Value::dict();
  for (const ParameterGroup& group : optimizer.groups) {
    for (const std::string& name : group.parameters) ids.set(name, ids.entries().size());
  }
  return ids;
}

Value StateDictWriter::model_of(const Part& part, const Value& keys) const {
  Value state_dict = Value::ordered_dict();
  for (const Tensor& tensor : part.tensors) {
    const Value first = tensor.tied_to.empty() ? Value() : state_dict.get(key_of(tensor.tied_to, keys));
    state_dict.set(key_of(tensor.name, keys), first.is_none() ? write(tensor) : first);
  }
  const Value extras = attached(part.extras);
  for (const auto& [name, value] : extras.entries()) state_dict.set(key_of(name, keys), value);
  state_dict.set_attributes(extras.attributes());
  return state_dict;
}

Value StateDictWriter::optimizer_of(const Optimizer& saved, const Value& keys) const {
  const bool has_ids = keys.is_dict() && !keys.empty() && keys.entries().front().second.is_integer();
  const Value key_by_name = has_ids && !keeps_all_parameters(saved, keys) ? ids_by_name(saved) : keys;
  const auto key = [&](const std::string& name) {
    const auto id = saved.naming == Optimizer::Naming::ids ? parse_count(name) : std::nullopt;
    return id ? Value(*id) : key_of(name, key_by_name);
  };
  Value state = Value::dict();
  const auto set_slot = [&](const std::string& name, const Value& slot_name, Value value) {
    if (!state.has(key(name))) state.set(key(name), Value::dict());
    state.get(key(name)).set(slot_name, std::move(value));
  };
  for (const Tensor& tensor : saved.tensors) set_slot(tensor.name, tensor.slot, slot(tensor));
  const Value other_slots = attached(saved.other_slots);
  for (const auto& [name, slots] : other_slots.entries()) {
    for (const auto& [slot_name, value] : slots.entries()) set_slot(name.as_text(), slot_name, value);
  }
  Value groups = Value::list();
  for (const ParameterGroup& group : saved.groups) {
    Value parameters = Value::list();
    for (const std::string& name : group.parameters) parameters.push_back(key(name));
    groups.push_back(with_part(attached(group.options), {"params"}, parameters));
  }
  Value state_dict = Value::dict({{"state", state}, {"param_groups", groups}});
  const Value other_keys = attached(saved.other_keys);
  for (const auto& [name, value] : other_keys.entries()) state_dict.set(name, value);
  return state_dict;
}

Value StateDictWriter::slot(const Tensor& tensor) const {
  return tensor.plain_number ? number_of_tensor(tensor, catalog) : write(tensor);
}

OutputFile file_of_whole_tensors(std::string name, const Checkpoint& checkpoint, const Catalog& catalog,
                                 std::function<Value(const StateDictWriter&)> build) {
  return {std::move(name), [&checkpoint, &catalog, build = std::move(build)] {
            TorchWriter archive;
            const Value root = build({checkpoint, catalog, [&](const Tensor& tensor) { return archive.add(tensor); }});
            return archive.write(root);
          }};
}

}  // namespace reshard
