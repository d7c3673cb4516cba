#include "pytorch/distributed_tensor.hpp"

#include <algorithm>
#include <array>

#include "codec/torch_tensors.hpp"
#include "model/value_walk.hpp"

namespace reshard {
namespace {

Value attribute(const Value& object, std::string_view name) { return object.as_object().attributes().at(name); }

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

/// How one axis of the mesh cuts the tensor.
struct Cut {
  size_t axis = 0;
  int64_t ranks = 1;
  int64_t rank = 0;
  int64_t parts = 1;  ///< A strided shard first divides the axis into these, and takes the rank's share of each.
  bool is_strided = false;
};

/// Placements keep their fields as attributes or, where they are C++ classes, as a tuple.
int64_t field_of_placement(const Value& placement, const char* name, size_t position) {
  const Object& object = placement.as_object();
  if (const Value attributes = object.attributes(); attributes.has(name)) return attributes.at(name).as_integer();
  const Value fields = object.state.value_or(object.arguments);
  return fields.is_integer() && position == 0 ? fields.as_integer() : fields.item(position).as_integer();
}

/// In the order in which they apply: each cuts what the earlier ones have left.
std::vector<Cut> cuts_of(const Dims& shape, const std::vector<Value>& placements, const Dims& mesh,
                         const Dims& coordinate) {
  if (placements.size() != mesh.size() || coordinate.size() != mesh.size() || count_of(mesh) == 0) {
    throw input_error("a DTensor has {} placements on a mesh of shape {}", placements.size(), to_string(mesh));
  }
  std::vector<Cut> cuts;
  for (size_t i = placements.size(); i-- > 0;) {
    const std::string_view kind = placements[i].name();
    if (kind == "Replicate") continue;
    const bool is_strided = kind == "_StridedShard";
    if (kind != "Shard" && !is_strided)
      throw input_error("a DTensor has the placement {}; call redistribute() or full_tensor() before saving", kind);
    const int64_t axis = field_of_placement(placements[i], "dim", 0);
    const int64_t parts = is_strided ? field_of_placement(placements[i], "split_factor", 1) : 1;
    if (axis < 0 || axis >= std::ssize(shape) || coordinate[i] < 0 || coordinate[i] >= mesh[i] || parts < 1 ||
        parts > 65536) {
      throw input_error("a DTensor of shape {} is cut along axis {} in {} parts for rank {} of {}", to_string(shape),
                        axis, parts, coordinate[i], mesh[i]);
    }
    // Where its parts are just those of later axes of the mesh, it is FSDP's cut of what tensor parallelism had left.
    int64_t later = 1;
    auto place = cuts.begin();
    for (; place != cuts.end() && later < parts; ++place) later *= std::cmp_equal(place->axis, axis) ? place->ranks : 1;
    if (later == parts) {
      cuts.insert(place, {static_cast<size_t>(axis), mesh[i], coordinate[i]});
    } else {
      cuts.insert(cuts.begin(), {static_cast<size_t>(axis), mesh[i], coordinate[i], parts, true});
    }
  }
  return cuts;
}

/// The positions of one axis that a rank holds, in the order in which it keeps them.
struct Runs {
  std::vector<Range> all;

  [[nodiscard]] int64_t length() const {
    int64_t sum = 0;
    for (const Range run : all) sum += run.size();
    return sum;
  }

  void apply(const Cut& cut) {
    const int64_t whole = length();
    if (cut.is_strided && whole % checked_multiply(cut.parts, cut.ranks) != 0)
      throw input_error(
          "a DTensor has a _StridedShard of {} parts over {} ranks, which do not divide its length {}; call "
          "full_tensor() before saving",
          cut.parts, cut.ranks, whole);
    const Range share = chunk_of(whole / cut.parts, cut.ranks, cut.rank);
    const std::vector<Range> before = std::exchange(all, {});
    for (int64_t part = 0; part < cut.parts; ++part) {
      int64_t start = -part * (whole / cut.parts);
      for (const Range run : before) {
        if (const Range kept = share.within({start, start + run.size()}); !kept.empty())
          all.push_back({run.begin + kept.begin - start, run.begin + kept.end - start});
        start += run.size();
      }
    }
  }
};

/// From torch 2.9 on, a spec can say that the axes of the mesh cut in another order than their own.
void check_shard_order(const Value& spec, const std::vector<Value>& placements) {
  const Value order = spec.as_object().attributes().get("shard_order");
  if (!order.is_sequence() || std::ranges::count(placements, "_StridedShard", &Value::name) != 0) return;
  for (const Value& entry : order.items()) {
    const Value mesh_axes = (entry.is_object() ? entry.as_object().arguments : entry).item(1);
    if (!std::ranges::is_sorted(mesh_axes.as_dims()))
      throw input_error("a DTensor has the shard_order {}, which is unsupported; call full_tensor() before saving",
                        describe(mesh_axes));
  }
}

void read_dtensor(const Value& state, std::vector<View>& views, DistributedTensor& tensor) {
  const Value attributes = Object{.state = state}.attributes();
  const Value& spec = attributes.at("_spec");
  const Value mesh = attribute(spec, "mesh");
  const Value coordinate = attribute(mesh, "_coordinate_on_dim");
  if (coordinate.is_none()) return;  // This rank is not on the mesh.
  const Dims mesh_shape = shape_of_mesh(mesh, views);
  tensor.mesh_ranks = count_of(mesh_shape);
  const std::vector<Value> placements = attribute(spec, "placements").items();
  check_shard_order(spec, placements);
  std::vector<Runs> held;
  for (const int64_t length : tensor.shape) held.push_back({{{0, length}}});
  for (const Cut& cut : cuts_of(tensor.shape, placements, mesh_shape, coordinate.as_dims())) held[cut.axis].apply(cut);
  Dims shape;
  for (const Runs& runs : held) shape.push_back(runs.length());
  const size_t local = attributes.at("_local_tensor").as_tensor();
  if (views[local].shape != shape && (count_of(shape) != 0 || views[local].count() != 0)) {
    throw input_error("a DTensor of shape {} should hold {} by its placements, but holds a part of shape {}",
                      to_string(tensor.shape), to_string(shape), to_string(views[local].shape));
  }
  tensor.parts.push_back({local, Dims(shape.size(), 0)});
  for (size_t axis = 0; axis < shape.size() && count_of(shape) != 0; ++axis) {
    for (LocalPart part : std::exchange(tensor.parts, {})) {
      const View whole = views[part.view];
      int64_t start = 0;
      for (const Range run : held[axis].all) {
        if (held[axis].all.size() > 1) {
          part.view = views.size();
          views.push_back(whole.crop(Box::whole(whole.shape).with(axis, {start, start + run.size()})));
        }
        part.origin[axis] = run.begin;
        tensor.parts.push_back(part);
        start += run.size();
      }
    }
  }
}

}  // namespace

bool is_distributed(const Value& value) {
  if (!value.is_object() || !value.name().starts_with("_rebuild_from_type")) return false;
  const Value& arguments = value.as_object().arguments;
  const std::string_view type = arguments.is_sequence() && arguments.items().size() > 1 ? arguments.item(1).name() : "";
  return type == "ShardedTensor" || type == "DTensor";
}

Dims mesh_of_rows(const Value& value, std::span<const View> views) {
  const Value& arguments = value.as_object().arguments;
  if (arguments.item(1).name() != "DTensor") return {};
  const Value spec = Object{.state = arguments.item(3)}.attributes().at("_spec");
  const std::vector<Value> placements = attribute(spec, "placements").items();
  const bool is_of_rows =
      (placements.size() == 1 || (placements.size() == 2 && placements.front().name() == "Replicate")) &&
      placements.back().name() == "Shard" && field_of_placement(placements.back(), "dim", 0) == 0;
  return is_of_rows ? shape_of_mesh(attribute(spec, "mesh"), views) : Dims();
}

std::optional<DistributedTensor> read_distributed_tensor(const Value& value, std::vector<View>& views) {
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

TorchArchive read_without_shard_lists(Source& source, const SourceFile& file) {
  return source.scan_one(file, [](const SourceFile&, const Window& bytes) {
    BatchMeter meter;
    return read_without_shard_lists(bytes, meter);
  });
}

}  // namespace reshard
