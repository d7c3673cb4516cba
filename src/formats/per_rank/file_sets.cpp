#include "formats/per_rank/file_sets.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "formats/per_rank/local_state.hpp"
#include "formats/per_rank/per_rank.hpp"
#include "pytorch/row_shards.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard::per_rank {
namespace {

Value entry_of_set(const RankedName& name, const TorchArchive& first) {
  return Value::dict({{"prefix", name.prefix}, {"suffix", name.suffix}, {"sharding", sharding_of(first)}});
}

void set_native(Checkpoint& checkpoint, const Value& sets) {
  checkpoint.native = Value::dict({{"format", format.name}, {"version", native_version}, {"sets", sets}});
}

/// Takes what lies at `places`, and the rest as state. Returns the arrangement.
Value take_set(Checkpoint& checkpoint, Source& source, const SourceFiles& files, const Value& first,
               const TreePlaces& places, const ReadOptions& options, const PresentShards* present) {
  bool is_strange = false;
  const auto split = [&](const Value& root) {
    ShardSplit parts{Value::dict(), Value::dict({{"state", Value::dict()}})};
    Value wanted = root;
    if (const Value* optimizer = places.optimizer ? find_at(root, *places.optimizer) : nullptr) {
      if (is_strange) wanted = with_part(root, *places.optimizer, with_only_steps(*optimizer));
      if (options.parts == Parts::model) wanted = without_part(root, *places.optimizer);
    }
    for (const auto& [key, value] : wanted.entries()) {
      const auto is_under = [&, &top = key](const std::optional<TreePath>& path) {
        return path && (path->empty() || path->front() == top);
      };
      const bool is_common = is_under(places.model) || is_under(places.optimizer) || has_distributed_tensors(value);
      (is_common ? parts.common : parts.own.get("state")).set(key, value);
    }
    return parts;
  };
  std::vector<ShardArchive> archives = read_shard_archives(source, files, split);
  is_strange = places.optimizer && !have_one_tree(archives);
  if (is_strange) archives = read_shard_archives(source, files, split);
  const ShardSet shards(source, std::move(archives), split);
  // Ranks outside the mesh, such as those of another pipeline stage, may have had other tensors.
  if (present != nullptr && shards.archive(0).widest_mesh < present->world()) present->require_all();
  shards.take_state(checkpoint, "state");
  const TensorTree tree = join_shards(shards, slices_of_local_state(shards, places, options.param_shapes));
  Value arrangement = take_tree({checkpoint, tree, source.catalog(), {}}, places, options);
  if (is_strange) checkpoint.main().optimizer().unsupported = ranks_differ_in_state;
  for (const auto& entry : first.entries()) {
    if (shards.own(0).at("state").has(entry.first)) arrangement.get("state_keys").push_back(entry.first);
  }
  return arrangement;
}

void take_set_as_state(Checkpoint& checkpoint, Source& source, const SourceFiles& files, const std::string& key) {
  if (checkpoint.state.has(key)) throw input_error("has '{}' both as files and as an entry of its state", key);
  const auto split = [&](const Value& root) {
    ShardSplit parts{Value::dict(), Value::dict({{"state", Value::dict()}})};
    (has_distributed_tensors(root) ? parts.common : parts.own.get("state")).set(key, root);
    return parts;
  };
  const ShardSet shards(source, read_shard_archives(source, files, split), split);
  shards.take_state(checkpoint, "state");
  const TensorTree tree = join_shards(shards);
  if (tree.root.has(key)) checkpoint.state.set(key, tree.attach_to(checkpoint, tree.root.at(key)));
}

/// `model` for `model_0.pt`, and `optimizer_1` for `optimizer_1_rank0.bin`.
std::string key_of(const RankedName& name) {
  std::string key = name.prefix.ends_with("rank") || name.prefix.ends_with("rank_")
                        ? name.prefix.substr(0, name.prefix.rfind("rank"))
                        : name.prefix;
  key.erase(key.find_last_not_of("_-.") + 1);
  return key;
}

}  // namespace

TreePlaces places_in(const Value& root, const ReadOptions& options, Notes& notes) {
  TreePlaces places = locate_parts(root, options, notes);
  if (!places.model) throw input_error("holds no model, only {}", describe(root));
  return places;
}

Checkpoint read_one_set(Source& source, const SourceFiles& files, const TorchArchive& first, const RankedName& name,
                        const ReadOptions& options, const PresentShards& present) {
  Checkpoint checkpoint{.shards = static_cast<int>(files.size())};
  const TreePlaces places = places_in(first.root, options, checkpoint.notes);
  Value entry = entry_of_set(name, first);
  entry.set("tree", take_set(checkpoint, source, files, first.root, places, options, &present));
  if (!entry.at("sharding").is_none()) set_native(checkpoint, Value::list({entry}));
  return checkpoint;
}

std::vector<RankedName> sets_in(Source& source) {
  std::vector<RankedName> names;
  for (const SourceFile* file : source.files()) {
    if (is_side_file(file->name) || !matches_glob("*[!0-9]+([0-9]).@(pt|pth|bin)", file->name)) continue;
    const size_t end = file->name.rfind('.');
    const RankedName name{file->name.substr(0, file->name.find_last_not_of("0123456789", end - 1) + 1),
                          file->name.substr(end)};
    if (std::ranges::count(names, name.prefix, &RankedName::prefix) == 0) names.push_back(name);
  }
  const auto is_of_model = [](const RankedName& name) {
    return matches_glob("@(model|pytorch_model_fsdp_+([0-9]))", key_of(name));
  };
  std::ranges::sort(names, natural_less, &RankedName::prefix);
  if (std::ranges::stable_partition(names, is_of_model).begin() == names.begin()) return {};
  const SourceFiles of_model = files_named(source, names.front());
  if (of_model.empty() || !has_distributed_tensors(read_without_shard_lists(source, *of_model.front()).root)) return {};
  return names;
}

Checkpoint read_sets(Source& source, const std::vector<RankedName>& names, const ReadOptions& options) {
  int64_t world = 0;
  for (const RankedName& name : names) {
    for (const SourceFile* file : files_named(source, name))
      world = std::max(world, std::min<int64_t>(name.rank_in(file->name).value_or(0), INT32_MAX - 1) + 1);
  }
  Checkpoint checkpoint{.shards = static_cast<int>(world)};
  Value sets = Value::list();
  bool has_optimizer = false;
  bool can_be_written = true;
  for (const RankedName& name : std::span(names).first(options.parts == Parts::model ? 1 : names.size())) {
    const SourceFiles files = files_of_all_ranks(source, name, world);
    const TorchArchive first = read_without_shard_lists(source, *files.front());
    Value entry = entry_of_set(name, first);
    std::optional<TreePlaces> places;
    if (sets.empty()) {
      places = places_in(first.root, options, checkpoint.notes);
    } else if (!has_optimizer && is_optimizer_state_dict(first.root)) {
      places = TreePlaces{.optimizer = TreePath()};
    }
    if (places) {
      has_optimizer = has_optimizer || places->optimizer;
      entry.set("tree", take_set(checkpoint, source, files, first.root, *places, options, nullptr));
    } else {
      entry.set("key", key_of(name));
      take_set_as_state(checkpoint, source, files, key_of(name));
    }
    can_be_written = can_be_written && entry.at("sharding").is_none() != has_distributed_tensors(first.root);
    sets.push_back(entry);
  }
  if (can_be_written) set_native(checkpoint, sets);
  return checkpoint;
}

}  // namespace reshard::per_rank
