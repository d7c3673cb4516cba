#include "pytorch/row_shards.hpp"

#include <algorithm>
#include <numeric>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/pickle.hpp"
#include "codec/torch_writer.hpp"
#include "model/value_walk.hpp"
#include "pytorch/distributed_tensor.hpp"

namespace reshard {
namespace {

Value fields_of(const Value& object) { return object.as_object().attributes(); }

Value spec_in(const Value& dtensor) {
  return Object{.state = dtensor.as_object().arguments.item(3)}.attributes().at("_spec");
}

/// It gets those of the `changes` that it has a field for.
Value with_fields(const Value& object, std::initializer_list<Value::Entry> changes) {
  Object copy = object.as_object();
  Value fields = copy.attributes().shallow_copy();
  for (const auto& [key, value] : changes) {
    if (fields.has(key)) fields.set(key, value);
  }
  copy.state = copy.state.value_or(Value()).is_dict() ? fields : Value::tuple({Value(), fields});
  return copy;
}

Value with_arguments(const Value& object, std::vector<Value> arguments) {
  if (!object.is_object()) return Value::tuple(std::move(arguments));
  Object copy = object.as_object();
  copy.arguments = Value::tuple(std::move(arguments));
  return copy;
}

Value as_kind_of(const Value& kind, std::vector<Value> items) {
  return kind.kind() == Value::Kind::list ? Value::list(std::move(items)) : Value::tuple(std::move(items));
}

/// From torch 2.10 on a mesh has one, first with all its axes in one object, and then with an object for each.
Value layout_of(const Value& old, const Dims& shape) {
  if (old.is_none()) return old;
  const Dims strides = dense_strides(shape);
  const auto layout = [](const Value& like, const Dims& sizes, const Dims& steps) {
    return with_fields(like, {{"shape", Value::tuple_of(sizes)}, {"stride", Value::tuple_of(steps)}});
  };
  if (!fields_of(old).has("axes")) return layout(old, shape, strides);
  std::vector<Value> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_void = shape[axis] == 1;
    axes.push_back(layout(fields_of(old).at("axes").item(0), is_void ? Dims() : Dims{shape[axis]},
                          is_void ? Dims() : Dims{strides[axis]}));
  }
  return with_fields(old, {{"axes", Value::tuple(axes)}});
}

}  // namespace

Value sharding_of(const TorchArchive& file) {
  Value sample;
  Dims mesh;
  bool are_alike = true;
  const Value plain = rewrite(file.root, [&](const Value& value) -> std::optional<Value> {
    if (!is_distributed(value)) return std::nullopt;
    const Dims own = mesh_of_rows(value, file.stored.views);
    if (sample.is_none()) std::tie(sample, mesh) = std::tie(value, own);
    are_alike = are_alike && !own.empty() && own == mesh;
    return Value();
  });
  if (sample.is_none() || !are_alike) return {};
  Value whole = Value::list();
  for (const auto& [view, path] : paths_of_tensors(plain)) {
    if (!file.stored.views.at(view).shape.empty()) whole.push_back(path);
  }
  const auto without_tensor = [](const Value& value) {
    return value.is_tensor() ? std::optional(Value()) : std::nullopt;
  };
  return Value::dict({{"sample", Value::bytes(pickle(rewrite(sample, without_tensor)))},
                      {"group", mesh.size() == 2 ? Value(mesh.back()) : Value()},
                      {"whole", whole}});
}

int group_size_for(const Value& sharding, int world, std::optional<int64_t> asked) {
  const Value old = sharding.get("group");
  const int64_t group = std::clamp<int64_t>(asked.value_or(old.is_integer() ? old.as_integer() : world), 1, world);
  if (world % group == 0) return static_cast<int>(group);
  throw usage_error("{} cannot form groups of {}{}; give the new job's with --fsdp-size", counted(world, "rank"), group,
                    asked ? "" : ", as the source has them");
}

RowShards::RowShards(const Value& sharding, int world, int group, Catalog& catalog)
    : sample_(unpickle(sharding.at("sample").as_bytes())), spec_(spec_in(sample_)), world_(world), group_(group) {
  for (const std::string& path : sharding.at("whole").as_texts()) whole_.insert(path);
  std::string ranks;
  for (int32_t rank = 0; rank < world; ++rank) append(ranks, rank);
  ranks_ = Tensor::of("", View::dense(catalog.add_bytes(ranks), 0, DType::int32, {world}));
}

/// torch counts the process groups as it makes them: the world's, then those along each axis of a mesh in turn.
Value RowShards::group_names(const Value& old, int rank) const {
  const bool was_hybrid = old.is_sequence() && old.items().size() == 2;
  if (!is_hybrid()) return was_hybrid ? Value::list({"0"}) : old;
  const int64_t first = was_hybrid && old.item(0).is_text() ? parse_count(old.item(0).as_text()).value_or(1) : 1;
  return Value::list({std::to_string(first + rank % group_), std::to_string(first + group_ + rank / group_)});
}

Value RowShards::mesh_of(int rank, TorchWriter& archive) const {
  const Value old = fields_of(spec_).at("mesh");
  const Value fields = fields_of(old);
  const Dims shape = is_hybrid() ? Dims{world_ / group_, group_} : Dims{world_};
  const Value ranks = archive.add(DType::int32, fields.has("mesh") ? shape : Dims{world_}, {Region::whole(ranks_)});
  Dims listed(world_);
  std::iota(listed.begin(), listed.end(), 0);
  Value names = fields.get(fields.has("mesh") ? "mesh_dim_names" : "_mesh_dim_names");
  if (names.is_sequence() && names.items().size() != shape.size())
    names = is_hybrid() ? Value::tuple({"ddp", names.item(0)}) : Value::tuple({names.items().back()});
  const Value place =
      as_kind_of(fields.at("_coordinate_on_dim"),
                 is_hybrid() ? std::vector<Value>{rank / group_, rank % group_} : std::vector<Value>{rank});
  return with_fields(old, {{"mesh", ranks},
                           {"_rank_map", ranks},
                           {"_flatten_mesh_list", Value::tuple_of(listed)},
                           {"_flatten_rank_map", Value::tuple_of(listed)},
                           {"_layout", layout_of(fields.get("_layout"), shape)},
                           {"mesh_dim_names", names},
                           {"_mesh_dim_names", names},
                           {"_coordinate_on_dim", place},
                           {"_rank", rank},
                           {"_dim_group_names", group_names(fields.get("_dim_group_names"), rank)},
                           {"_root_mesh", Value()},
                           {"_flatten_mapping", Value::dict()},
                           {"_hash", Value()}});
}

Value RowShards::spec_of(const Tensor& tensor, const Value& mesh) const {
  const Value fields = fields_of(spec_);
  const std::vector<Value>& old = fields.at("placements").items();
  std::vector<Value> placements{old.back()};
  if (is_hybrid()) {
    const Value type = Value::global(old.back().module(), "Replicate");
    placements.insert(placements.begin(), old.size() == 2 ? old.front() : Value::call(type, {}));
  }
  Value order = fields.get("shard_order");
  if (!order.empty()) order = Value::tuple({with_arguments(order.item(0), {0, Value::tuple({placements.size() - 1})})});
  const Value meta = with_arguments(
      fields.at("tensor_meta"),
      {torch_size(tensor.shape), Value::tuple_of(dense_strides(tensor.shape)), torch_dtype(tensor.dtype)});
  return with_fields(spec_, {{"mesh", mesh},
                             {"placements", Value::tuple(placements)},
                             {"tensor_meta", meta},
                             {"shard_order", order},
                             {"_hash", Value()}});
}

FileContent RowShards::file(const Checkpoint& checkpoint, const Catalog& catalog, int rank,
                            const std::function<Value(const StateDictWriter&)>& build) const {
  std::vector<const Tensor*> tensors;
  const Value tree = build({checkpoint, catalog, [&](const Tensor& tensor) {
                              tensors.push_back(&tensor);
                              return Value::tensor(tensors.size() - 1);
                            }});
  const std::map<size_t, std::string> paths = paths_of_tensors(tree);
  TorchWriter archive;
  Value mesh;
  const auto saved_form = [&](size_t position) {
    const Tensor& tensor = *tensors.at(position);
    if (tensor.shape.empty() || !paths.contains(position) || whole_.contains(paths.at(position)))
      return archive.add(tensor);
    const Value local =
        archive.add({&tensor, Box::whole(tensor.shape).with(0, chunk_of(tensor.shape[0], group_, rank % group_))});
    if (mesh.is_none()) mesh = mesh_of(rank, archive);
    std::vector<Value> arguments = sample_.as_object().arguments.items();
    Value wrapper = arguments.at(2).shallow_copy();
    wrapper.set_item(1, torch_dtype(tensor.dtype));
    wrapper.set_item(2, Value::tuple_of(tensor.shape));
    wrapper.set_item(3, Value::tuple_of(dense_strides(tensor.shape)));
    const Value state = Value::dict({{"_local_tensor", local}, {"_spec", spec_of(tensor, mesh)}});
    arguments.at(2) = wrapper;
    arguments.at(3) = arguments.at(3).is_dict() ? state : Value::tuple({Value(), state});
    return with_arguments(sample_, arguments);
  };
  std::map<size_t, Value> saved;
  const Value root = rewrite(tree, [&](const Value& value) -> std::optional<Value> {
    if (!value.is_tensor()) return std::nullopt;
    if (!saved.contains(value.as_tensor())) saved[value.as_tensor()] = saved_form(value.as_tensor());
    return saved.at(value.as_tensor());
  });
  return archive.write(root);
}

}  // namespace reshard
