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

}  // namespace

TensorTree join_shards(const ShardSet& shards, Notes& notes) {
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

  std::erase_if(plain, [&](const auto& entry) {
    Tensor& tensor = tree.tensors[entry.first];
    const bool is_counter = tensor.shape.empty() && is_progress_counter(tensor.name.substr(tensor.name.rfind('.') + 1));
    if (is_counter) tensor = shards.counter(entry.second, tensor.name);
    return is_counter;
  });
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    blame(shards.file(shard).path, [&] {
      const ShardArchive& archive = shards.archive(shard);
      for (const ShardPart& part : archive.parts) {
        tree.tensors[distributed.at(part.tensor)].add(archive.stored.views.at(part.local.view), part.local.origin);
      }
      for (const auto& [position, leaf] : plain) {
        Tensor& tensor = tree.tensors[position];
        tensor.add(shards.view(shard, leaf), Dims(tensor.shape.size(), 0));
      }
    });
  }
  std::vector<std::string> differing;
  for (Tensor& tensor : tree.tensors) finish_with_replicas(tensor, shards.catalog(), differing);
  note_differing_copies(notes, differing);
  return tree;
}

}  // namespace reshard
