#include "formats/xla_fsdp/metadata.hpp"

#include <unordered_set>

#include "base/text.hpp"
#include "formats/xla_fsdp/file_names.hpp"
#include "formats/xla_fsdp/xla_fsdp.hpp"
#include "pytorch/names.hpp"

namespace reshard::xla_fsdp {
namespace {

std::vector<Sharded::Original> members_of(const std::string& unit, const Value& flatten_info, const Sharded& flat) {
  std::vector<Sharded::Original> members;
  int64_t total = 0;
  for (const Value& name : flatten_info.item(0).items()) {
    members.push_back(
        {without_wrappers(dotted(unit, name.as_text())), flatten_info.item(1).item(members.size()).as_dims()});
    total = checked_add(total, count_of(members.back().shape));
  }
  if (flat.shape != Dims{total}) {
    throw input_error("'{}' has the shape {}, but its members have {} elements", flat.key, to_string(flat.shape),
                      total);
  }
  return members;
}

std::string original_name(const std::string& name) { return "_fsdp_wrapped_module._fpw_module." + name; }

std::string shard_key(const std::string& name) {
  return replace_all("_fsdp_shard." + original_name(name), ".", "_FSDP_SHARD_SEPARATOR_");
}

}  // namespace

Dims Sharded::shard_shape(int64_t world, int64_t size_multiple, bool by_rows) const {
  Dims shard = by_rows && !shape.empty() ? shape : Dims{count_of(shape)};
  shard[0] = divide_up(shard[0], checked_multiply(world, size_multiple)) * size_multiple;
  return shard;
}

std::vector<Sharded> sharded_parameters(const Value& metadata) {
  std::vector<Sharded> all;
  for (const auto& [unit, leaves] : metadata.at("shard_info").entries()) {
    for (const auto& [leaf, info] : leaves.entries()) {
      const std::string path = dotted(unit.as_text(), info.at("_orig_name").as_text());
      Sharded sharded{dotted(unit.as_text(), leaf.as_text()), info.at("_orig_size").as_dims()};
      const Value* flatten_info = metadata.at("flatten_info").find(path);
      sharded.is_flat = flatten_info != nullptr;
      sharded.members = sharded.is_flat ? members_of(unit.as_text(), *flatten_info, sharded)
                                        : std::vector<Sharded::Original>{{without_wrappers(path), sharded.shape}};
      all.push_back(std::move(sharded));
    }
  }
  return all;
}

bool is_shard_key(const std::string& key) {
  return std::string_view(key).substr(key.rfind('.') + 1).starts_with("_fsdp_shard");
}

Value default_native(const Checkpoint& checkpoint, Notes& notes) {
  if (checkpoint.main().tensors.empty() || checkpoint.main().optimizer().naming != Optimizer::Naming::known) {
    throw input_error("writing xla-fsdp from another format needs the model, and names for the optimizer's ids");
  }
  notes.guessed("the shards are laid out for a job that wraps the whole model as one FSDP unit, without flattening");
  std::unordered_set<std::string> trained;
  Value groups = Value::list();
  for (const ParameterGroup& group : checkpoint.main().optimizer().groups) {
    Value pairs = Value::list();
    for (const std::string& name : group.parameters) {
      pairs.push_back(Value::list({trained.size(), shard_key(name)}));
      trained.insert(name);
    }
    groups.push_back(pairs);
  }
  Value leaves = Value::dict();
  std::vector<Value> keys;
  std::vector<Value> buffers;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (!trained.contains(tensor.name) && (!is_castable(tensor.dtype) || is_likely_buffer(tensor.name))) {
      buffers.emplace_back("_fsdp_wrapped_module." + tensor.name);
    } else if (tensor.tied_to.empty()) {
      keys.emplace_back(shard_key(tensor.name));
      leaves.set(keys.back(), Value::dict({{"_orig_size", Value::list_of(tensor.shape)},
                                           {"_orig_name", original_name(tensor.name)}}));
    }
  }
  keys.insert(keys.end(), buffers.begin(), buffers.end());
  const Value metadata = Value::dict(
      {{"shard_info", Value::dict({{"", leaves}})}, {"flatten_info", Value::dict()}, {"buffer_info", Value::dict()}});
  Value model_file = default_file("model");
  for (const auto& entry : checkpoint.state.entries()) model_file.get("keys").push_back(entry.first);
  return Value::dict({{"metadata", metadata},
                      {"files", Value::list({model_file, default_file("optimizer")})},
                      {"outer", ""},
                      {"model", Value::dict()},
                      {"model_keys", Value::list(keys)},
                      {"groups", groups},
                      {"by_rows", false},
                      {"size_multiple", default_size_multiple}});
}

}  // namespace reshard::xla_fsdp
