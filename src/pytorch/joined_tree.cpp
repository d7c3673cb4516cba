#include "pytorch/joined_tree.hpp"

#include <map>

#include "model/value_walk.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"

namespace reshard {
namespace {

/// Names each tensor after its place in the tree, for messages.
void name_tensors(const Value& part, const std::string& path, int depth, std::vector<Tensor>& tensors) {
  constexpr int deepest = 6;
  if (part.is_tensor()) tensors[part.as_tensor()].name = path;
  if (!part.is_dict() || depth == deepest) return;
  for (const auto& [key, child] : part.entries())
    name_tensors(child, dotted(path, to_string(TreePath{key})), depth + 1, tensors);
}

Tensor joined_slices(const ShardSet& shards, const Value& leaf, int64_t length, const std::string& name) {
  Tensor tensor{.name = name, .dtype = shards.view(0, leaf).dtype, .shape = {length}};
  int64_t start = 0;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    const View& view = shards.view(shard, leaf);
    const int64_t count = std::min(view.count(), length - start);
    if (count > 0) tensor.add(view.crop({{0}, {count}}), {std::exchange(start, start + count)});
    shards.set_aside(shard, leaf, Fate::padding);
  }
  tensor.finish();
  return tensor;
}

}  // namespace

TensorTree join_shards(const ShardSet& shards, const SlicedLeaves& sliced) {
  TensorTree tree;
  std::map<size_t, size_t> distributed;  // From a leaf's number to its tensor.
  std::map<size_t, Value> plain;         // From a tensor to its leaf.
  tree.root = rewrite(shards.common(), [&](const Value& value) -> std::optional<Value> {
    if (value.is_tensor()) {
      plain.emplace(tree.tensors.size(), value);
      return tree.add({.dtype = shards.view(0, value).dtype, .shape = shards.view(0, value).shape});
    }
    const std::optional<DistributedLeaf> leaf = DistributedLeaf::of(value);
    if (!leaf) return std::nullopt;
    distributed.emplace(leaf->number, tree.tensors.size());
    return tree.add({.dtype = leaf->dtype, .shape = leaf->shape});
  });
  name_tensors(tree.root, "", 0, tree.tensors);

  for (size_t shard = 0; shard < shards.size(); ++shard) {
    blame(shards.file(shard).path, [&] {
      const ShardArchive& archive = shards.archive(shard);
      for (const ShardPart& part : archive.parts) {
        tree.tensors[distributed.at(part.tensor)].add(archive.stored.views.at(part.local.view), part.local.origin);
      }
    });
  }
  for (const auto& entry : distributed) finish_with_replicas(tree.tensors[entry.second], shards.catalog());
  for (const auto& [position, leaf] : plain) {
    const std::string name = tree.tensors[position].name;
    if (const auto length = sliced.find(leaf.as_tensor()); length != sliced.end()) {
      tree.tensors[position] = joined_slices(shards, leaf, length->second, name);
      continue;
    }
    const bool is_counter =
        tree.tensors[position].shape.empty() && is_progress_counter(name.substr(name.rfind('.') + 1));
    tree.tensors[position] = is_counter ? shards.counter(leaf, name) : shards.replicated(leaf, name);
  }
  return tree;
}

}  // namespace reshard
