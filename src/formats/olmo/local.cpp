/// Each rank's model file lists FSDP's units, each with its slice of a flat parameter and the part of every parameter
/// that lies in that slice. Its optimizer file has the moments of those same parts, by id.
#include <map>

#include "codec/yaml.hpp"
#include "formats/olmo/olmo.hpp"
#include "formats/olmo/trainer.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard::olmo {
namespace {

/// A list of (position among the unit's parameters, first element of it, count, offset in the slice).
Value parts_of_slice(const Value& handle) {
  Value parts = Value::list();
  if (const Value* infos = handle.find("flat_param._shard_param_infos")) {  // From torch 2.1 on.
    for (size_t i = 0; i < infos->items().size(); ++i) {
      const Value& info = infos->item(i).is_object() ? infos->item(i).as_object().arguments : infos->item(i);
      if (info.item(0) == true) parts.push_back(Value::tuple({i, info.item(3), info.item(2), info.item(1)}));
    }
    return parts;
  }
  int64_t position = handle.at("flat_param._shard_indices").item(0).as_integer();
  int64_t offset = 0;
  for (const Value& range : handle.at("flat_param._shard_param_offsets").items()) {
    const int64_t first = count_of({range.item(0).as_integer()});
    const int64_t count = checked_add(range.item(1).as_integer(), 1 - first);  // The last element is inclusive.
    parts.push_back(Value::tuple({position, first, count, std::exchange(offset, checked_add(offset, count))}));
    position = checked_add(position, 1);
  }
  return parts;
}

ShardSplit split_model(const Value& root) {
  ShardSplit split{Value::list(), Value::list()};
  for (const Value& unit : root.at("modules").items()) {
    for (const Value& handle : unit.at("handles").items()) {
      split.common.push_back(Value::dict({{"unit", unit.at("name")},
                                          {"names", handle.at("flat_param._fqns")},
                                          {"shapes", handle.at("flat_param._shapes")},
                                          {"data", handle.at("flat_param.data")}}));
      split.own.push_back(parts_of_slice(handle));
    }
  }
  return split;
}

ShardSplit split_optimizer(const Value& root) { return {root.without({"state"}), root.at("state")}; }

class Reader {
 public:
  Reader(Source& source, PresentShards& present) : source_(source), present_(present) {}

  void read_model(Checkpoint& checkpoint) {
    const ShardSet shards = open("model/rank", split_model);
    held_.resize(shards.size());
    for (size_t unit = 0; unit < shards.common().items().size(); ++unit) {
      const Value& handle = shards.common().item(unit);
      const size_t first = checkpoint.main().tensors.size();
      for (const std::string& name : handle.at("names").as_texts()) {
        const Dims shape = handle.at("shapes").item(checkpoint.main().tensors.size() - first).as_dims();
        checkpoint.main().tensors.push_back({.name = without_wrappers(dotted(handle.at("unit").as_text(), name)),
                                             .dtype = shards.view(0, handle.at("data")).dtype,
                                             .shape = shape});
      }
      std::vector<int64_t> reached(checkpoint.main().tensors.size() - first);
      for (size_t rank = 0; rank < shards.size(); ++rank) {
        blame(shards.file(rank).path, [&] {
          add_slice(std::span(checkpoint.main().tensors).subspan(first), shards.view(rank, handle.at("data")),
                    shards.own(rank).item(unit), reached, held_[rank]);
          if (shards.own(rank).item(unit).empty()) shards.set_aside(rank, handle.at("data"), Fate::padding);
        });
      }
    }
    finish(checkpoint.main().tensors);
  }

  void read_optimizer(Checkpoint& checkpoint) {
    const ShardSet shards = open("optim/rank", split_optimizer);
    const SavedOptimizer saved(shards.common());
    const std::optional<std::vector<std::string>> names = saved.recorded_names();
    if (!names) {
      checkpoint.main().optimizer().unsupported = "not all of its parameter groups have 'param_names'";
      return;
    }
    const TensorIndex model(checkpoint.main().tensors);
    size_t id = 0;
    for (size_t g = 0; g < saved.groups.size(); ++g) {
      ParameterGroup& group = checkpoint.main().optimizer().groups.emplace_back(
          ParameterGroup{shards.attach_common(checkpoint, options_of_group(saved.groups[g]))});
      for (; group.parameters.size() < saved.group_sizes[g]; ++id) {
        const std::string& name = group.parameters.emplace_back(without_wrappers((*names)[id]));
        if (model.find(name) == nullptr)
          throw file_error(shards.file(0).path, "has the parameter '{}', which the model lacks", name);
        add_state(shards, saved.parameters[id].key, *model.find(name), checkpoint.main().optimizer().tensors);
      }
    }
    finish(checkpoint.main().optimizer().tensors);
  }

 private:
  using Held = std::map<std::string, Range>;  ///< The elements of each parameter that one rank has.

  ShardSet open(const char* prefix, const ShardSplitter& split) {
    return {source_, read_shard_archives(source_, present_.files_of(source_, {prefix, ".pt"}, present_.world()), split),
            split};
  }

  void finish(std::vector<Tensor>& tensors) {
    for (Tensor& tensor : tensors) finish_with_replicas(tensor, source_.catalog());
  }

  void add_slice(std::span<Tensor> members, const View& slice, const Value& parts, std::vector<int64_t>& reached,
                 Held& held) const {
    for (const Value& part : parts.items()) {
      const Dims numbers = part.as_dims();
      const auto [member, first, count, offset] =
          std::tuple(static_cast<size_t>(numbers[0]), numbers[1], numbers[2], numbers[3]);
      if (member >= members.size() || count < 0 || offset < 0 || slice.shape.size() != 1 ||
          checked_add(offset, count) > slice.count()) {
        throw input_error("describes the part {} of a flat parameter, whose slice has the shape {}", describe(part),
                          to_string(slice.shape));
      }
      Tensor& tensor = members[member];
      // Nothing else records the rank. With hybrid sharding, each replica starts again at the first element.
      if (first != reached[member] && present_.are_all()) {
        throw input_error("should hold '{}' from element {}, but holds it from {}; is it another rank's file?",
                          tensor.name, reached[member], first);
      }
      tensor.add_flat(slice.crop({{offset}, {count}}), first);
      held[tensor.name] = {first, first + count};
      reached[member] = first + count == tensor.count() ? 0 : first + count;
    }
  }

  /// Scalars come from the ranks that hold a part of the parameter; OLMo ignores those of the others.
  void add_state(const ShardSet& shards, const Value& id, const Tensor& parameter, std::vector<Tensor>& tensors) const {
    std::map<std::string, size_t> slots;
    for (size_t rank = 0; rank < shards.size(); ++rank) {
      const auto held = held_[rank].find(parameter.name);
      if (!shards.own(rank).has(id)) continue;
      if (held == held_[rank].end()) {
        for (const auto& entry : paths_of_tensors(shards.own(rank).at(id))) {
          const View& view = shards.archive(rank).stored.views.at(entry.first);
          if (view.shape.empty()) source_.catalog().set_aside.emplace(view.record, Fate::padding);
        }
        continue;
      }
      blame(shards.file(rank).path, [&] {
        for (const auto& [slot, value] : shards.own(rank).at(id).entries()) {
          const View& view = shards.archive(rank).stored.views.at(value.as_tensor());
          const bool is_scalar = view.shape.empty();
          const auto [position, is_new] = slots.emplace(slot.as_text(), tensors.size());
          if (is_new)
            tensors.push_back({parameter.name, slot.as_text(), view.dtype, is_scalar ? Dims() : parameter.shape});
          Tensor& tensor = tensors[position->second];
          if (!is_scalar && view.count() != held->second.size()) {
            throw input_error("has {} elements of '{}', but the rank's model file has {}; is it another rank's file?",
                              view.count(), tensor.key(), held->second.size());
          }
          if (is_scalar) {
            tensor.add(view, {});
          } else {
            tensor.add_flat(view, held->second.begin);
          }
        }
      });
    }
  }

  Source& source_;
  PresentShards& present_;
  std::vector<Held> held_;
};

int64_t world_size(Source& source, const RankedName& model_files) {
  const SourceFile* file = source.find("metadata.yaml");
  if (file == nullptr)
    throw input_error("has {} but no metadata.yaml; did the save or the copy finish?", model_files.of(0));
  const Value size = blame(file->path, [&] { return parse_yaml(source.read(*file)).get("world_size"); });
  if (!size.is_integer() || size.as_integer() < 1)
    throw file_error(file->path, "expected a positive world_size, found {}", describe(size));
  return size.as_integer();
}

Checkpoint read_ranks(Source& source, const RankedName& model_files, const ReadOptions& options,
                      PresentShards& present) {
  const int64_t world = world_size(source, model_files);
  Checkpoint checkpoint{.shards = static_cast<int>(present.files_of(source, model_files, world).size())};
  Reader reader(source, present);
  reader.read_model(checkpoint);
  if (options.parts != Parts::model) reader.read_optimizer(checkpoint);
  take_trainer_files(source, checkpoint, &present);
  take_config(source, checkpoint);
  if (world > 1)
    checkpoint.notes.unchecked(
        "the model's files record no step, so one from another save of this run would not be noticed");
  return checkpoint;
}

RankedName local_model_files() { return {"model/rank", ".pt"}; }

bool detect_local(Source& source, const ReadOptions& /*options*/) {
  return !files_named(source, local_model_files()).empty();
}

Checkpoint read_local(Source& source, const ReadOptions& options) {
  return PresentShards::read(
      [&](PresentShards& present) { return read_ranks(source, local_model_files(), options, present); });
}

}  // namespace

const Format local_format{.name = "olmo-local",
                          .summary = "OLMo's local shards",
                          .kind = Format::Kind::sharded,
                          .detect = detect_local,
                          .read = read_local,
                          .nearest = "olmo-legacy"};

}  // namespace reshard::olmo
