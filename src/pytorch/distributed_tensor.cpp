#include "pytorch/distributed_tensor.hpp"

#include <array>

#include "codec/torch_tensors.hpp"
#include "model/value_walk.hpp"

namespace reshard {
namespace {

Value attribute(const Value& object, std::string_view name) { return object.as_object().attributes().at(name); }

bool is_distributed(const Value& value) {
  if (!value.is_object() || !value.name().starts_with("_rebuild_from_type")) return false;
  const Value& arguments = value.as_object().arguments;
  const std::string_view type = arguments.is_sequence() && arguments.items().size() > 1 ? arguments.item(1).name() : "";
  return type == "ShardedTensor" || type == "DTensor";
}

void read_sharded_tensor(const Value& state, DistributedTensor& tensor) {
  for (const Value& shard : state.item(0).items()) {
    tensor.parts.push_back(
        {attribute(shard, "tensor").as_tensor(), attribute(attribute(shard, "metadata"), "shard_offsets").as_dims()});
  }
  const Value& group = state.item(2);
  tensor.saved_by = {attribute(group, "global_rank").as_integer(), attribute(group, "global_world_size").as_integer()};
}

int64_t product_of_nested(const Value& sizes, int depth = 0) {
  if (!sizes.is_sequence() || depth > 8) return sizes.as_integer();
  int64_t product = 1;
  for (const Value& size : sizes.items()) product = checked_multiply(product, product_of_nested(size, depth + 1));
  return product;
}

/// A mesh keeps its ranks as a tensor or, from torch 2.10 on, as a layout.
Dims shape_of_mesh(const Value& mesh, std::span<const View> views) {
  const Value attributes = mesh.as_object().attributes();
  if (attributes.has("mesh")) return views[attributes.at("mesh").as_tensor()].shape;
  const Value layout = attribute(mesh, "_layout").as_object().attributes();
  Dims shape;
  for (const Value& axis : layout.at(layout.has("axes") ? "axes" : "shape").items()) {
    shape.push_back(product_of_nested(axis.is_object() ? attribute(axis, "shape") : axis));
  }
  return shape;
}

/// Placements keep their fields as attributes or, where they are C++ classes, as a tuple.
int64_t axis_of_placement(const Value& placement) {
  const Object& object = placement.as_object();
  if (const Value attributes = object.attributes(); attributes.has("dim")) return attributes.at("dim").as_integer();
  const Value fields = object.state.value_or(object.arguments);
  return fields.is_integer() ? fields.as_integer() : fields.item(0).as_integer();
}

Box local_box(const Dims& shape, const std::vector<Value>& placements, const Dims& mesh, const Dims& coordinate) {
  if (placements.size() != mesh.size() || coordinate.size() != mesh.size() || count_of(mesh) == 0) {
    throw input_error("a DTensor has {} placements on a mesh of shape {}", placements.size(), to_string(mesh));
  }
  // Each axis of the mesh cuts what the earlier ones have left. A strided shard is FSDP's cut of a tensor that tensor
  // parallelism, on a later axis, had cut before.
  std::vector<size_t> order;
  size_t plain = 0;
  for (size_t i = 0; i < placements.size(); ++i) {
    const std::string_view kind = placements[i].name();
    if (kind == "Replicate") continue;
    if (!kind.ends_with("Shard")) {
      throw input_error("a DTensor has the placement {}; call redistribute() or full_tensor() before saving", kind);
    }
    order.insert(order.begin() + static_cast<int64_t>(kind == "Shard" ? plain++ : plain), i);
  }
  Box box = Box::whole(shape);
  for (const size_t i : order) {
    const int64_t axis = axis_of_placement(placements[i]);
    if (axis < 0 || axis >= std::ssize(shape) || coordinate[i] < 0 || coordinate[i] >= mesh[i]) {
      throw input_error("a DTensor of shape {} is cut along axis {} for rank {} of {}", to_string(shape), axis,
                        coordinate[i], mesh[i]);
    }
    const Range chunk = chunk_of(box.shape[axis], mesh[i], coordinate[i]);
    box = box.with(axis, {box.origin[axis] + chunk.begin, box.origin[axis] + chunk.end});
  }
  return box;
}

void read_dtensor(const Value& state, std::span<const View> views, DistributedTensor& tensor) {
  const Value attributes = Object{.state = state}.attributes();
  const Value& spec = attributes.at("_spec");
  const Value mesh = attribute(spec, "mesh");
  const Value coordinate = attribute(mesh, "_coordinate_on_dim");
  if (coordinate.is_none()) return;  // This rank is not on the mesh.
  const Dims mesh_shape = shape_of_mesh(mesh, views);
  tensor.mesh_ranks = count_of(mesh_shape);
  const Box box = local_box(tensor.shape, attribute(spec, "placements").items(), mesh_shape, coordinate.as_dims());
  const size_t local = attributes.at("_local_tensor").as_tensor();
  if (views[local].shape != box.shape && (box.count() != 0 || views[local].count() != 0)) {
    throw input_error("a DTensor of shape {} should hold {} by its placements, but holds a part of shape {}",
                      to_string(tensor.shape), to_string(box), to_string(views[local].shape));
  }
  tensor.parts.push_back({local, box.origin});
}

}  // namespace

std::optional<DistributedTensor> read_distributed_tensor(const Value& value, std::span<const View> views) {
  if (!is_distributed(value)) return std::nullopt;
  const Value& arguments = value.as_object().arguments;
  const std::string_view type = arguments.item(1).name();
  DistributedTensor tensor{dtype_of_global(arguments.item(2).item(1)), arguments.item(2).item(2).as_dims()};
  if (type == "DTensor") {
    read_dtensor(arguments.item(3), views, tensor);
  } else {
    read_sharded_tensor(arguments.item(3), tensor);
  }
  return tensor;
}

bool has_distributed_tensors(const Value& tree) {
  bool found = false;
  visit(tree, [&](const Value& part) { found = found || is_distributed(part); });
  return found;
}

TorchArchive read_without_shard_lists(const Window& file, BatchMeter& meter) {
  static constexpr std::array<UnwantedLists::Place, 3> places{{{"ShardedTensorMetadata", "shards_metadata"},
                                                               {"ChunkShardingSpec", "placements"},
                                                               {"EnumerableShardingSpec", "shards"}}};
  const UnwantedLists unwanted{places, meter};
  return read_torch_archive(file, &unwanted);
}

}  // namespace reshard
