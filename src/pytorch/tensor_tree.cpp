#include "pytorch/tensor_tree.hpp"

#include <optional>
#include <span>

#include "model/value_walk.hpp"
#include "pytorch/names.hpp"

namespace reshard {
namespace {

const Value* child_of(const Value& parent, const Value& key) {
  if (!parent.is_sequence()) return parent.find(key);
  const bool inside = key.is_integer() && key.as_integer() >= 0 && key.as_integer() < std::ssize(parent.items());
  return inside ? &parent.items()[key.as_integer()] : nullptr;
}

Value with_child(const Value& parent, const Value& key, const std::optional<Value>& child) {
  if (parent.is_sequence() && child_of(parent, key) != nullptr) {
    std::vector<Value> items = parent.items();
    items[key.as_integer()] = child.value_or(Value());
    return parent.kind() == Value::Kind::list ? Value::list(std::move(items)) : Value::tuple(std::move(items));
  }
  if (!child) return parent.without({key.as_text()});
  Value copy = parent.is_none() ? Value::dict() : parent.shallow_copy();
  copy.set(key, *child);
  return copy;
}

Value replaced(const Value& root, std::span<const Value> path, const std::optional<Value>& part) {
  if (path.empty()) return part.value_or(Value::dict());
  if (path.size() == 1) return with_child(root, path.front(), part);
  if (path.size() > max_nesting) throw input_error("values are nested more than {} deep", max_nesting);
  const Value* child = child_of(root, path.front());
  return with_child(root, path.front(), replaced(child == nullptr ? Value() : *child, path.subspan(1), part));
}

}  // namespace

Value TensorTree::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return Value::tensor(tensors.size() - 1);
}

Value TensorTree::attach_to(Checkpoint& checkpoint, const Value& part) const {
  return checkpoint.attach(part, [&](size_t position) { return tensors.at(position); });
}

std::vector<TorchArchive> read_archives(Source& source, const SourceFiles& files) {
  return source.scan(files, [](const SourceFile&, const Window& bytes) { return read_torch_archive(bytes); });
}

TensorTree tree_of(TorchArchive archive, Catalog& catalog) {
  archive.stored.move_into(catalog);
  TensorTree tree{.root = std::move(archive.root)};
  for (const View& view : archive.stored.views) tree.tensors.push_back(Tensor::of("", view));
  return tree;
}

TensorTree read_tree(Source& source, const SourceFile& file) {
  auto archive = std::move(read_archives(source, {&file}).front());
  return tree_of(std::move(archive), source.catalog());
}

std::string to_string(const TreePath& path) {
  std::string text;
  for (size_t i = 0; i < path.size(); ++i) {
    if (i != 0) text += '.';
    text += path[i].is_text() ? path[i].as_text() : describe(path[i]);
  }
  return text;
}

const Value* find_at(const Value& root, const TreePath& path) {
  const Value* part = &root;
  for (auto key = path.begin(); part != nullptr && key != path.end(); ++key) part = child_of(*part, *key);
  return part;
}

Value with_part(const Value& root, const TreePath& path, const Value& part) { return replaced(root, path, part); }

Value without_part(const Value& root, const TreePath& path) {
  return find_at(root, path) == nullptr ? root : replaced(root, path, std::nullopt);
}

Value entries_under(const Value& dict, const Value& keys) {
  Value entries = Value::dict();
  for (const Value& key : keys.items()) {
    if (dict.has(key)) entries.set(key, dict.at(key));
  }
  return entries;
}

Value write_attached(const Checkpoint& checkpoint, const Value& tree, const TensorWriter& write) {
  std::unordered_map<size_t, Value> written;
  return rewrite(tree, [&](const Value& value) -> std::optional<Value> {
    if (!value.is_tensor()) return std::nullopt;
    const auto [slot, is_new] = written.try_emplace(value.as_tensor());
    if (is_new) slot->second = write(checkpoint.attached.at(value.as_tensor()));
    return slot->second;
  });
}

}  // namespace reshard
