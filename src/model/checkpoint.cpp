#include "model/checkpoint.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/checksums.hpp"
#include "model/value_walk.hpp"

namespace reshard {

const Value* Checkpoint::native_of(std::string_view native_format, int64_t version) const {
  if (native.get("format") != native_format) return nullptr;
  if (const int64_t found = native.at("version").as_integer(); found > version) {
    throw input_error("its record of the {} layout has version {}, but this reshard reads version {}; upgrade reshard",
                      native_format, found, version);
  }
  return &native;
}

void Checkpoint::forget_further_parts() {
  parts.resize(1);
  main().optimizers.resize(1);
}

void Checkpoint::drop_state() {
  forget_further_parts();
  state = Value::dict();
}

Value Checkpoint::attach(const Value& tree, const std::function<Tensor(size_t)>& tensor_at) {
  std::unordered_map<size_t, size_t> positions;
  return rewrite(tree, [&](const Value& value) -> std::optional<Value> {
    if (!value.is_tensor()) return std::nullopt;
    const auto [position, is_new] = positions.emplace(value.as_tensor(), attached.size());
    if (is_new) attached.push_back(tensor_at(value.as_tensor()));
    return Value::tensor(position->second);
  });
}

bool Checkpoint::is_attached(const Tensor& tensor) const {
  return !std::less()(&tensor, attached.data()) && std::less()(&tensor, attached.data() + attached.size());
}

const SideFile* Checkpoint::side_file(std::string_view name) const {
  const auto found =
      std::ranges::find(side_files, name, [](const SideFile& file) -> auto& { return file.content.name; });
  return found == side_files.end() ? nullptr : &*found;
}

std::optional<std::string_view> Checkpoint::side_text(std::string_view name, const Catalog& catalog) const {
  const SideFile* file = side_file(name);
  if (file == nullptr) return std::nullopt;
  return file->content.pieces.empty() ? "" : catalog.bytes_of(file->content.pieces.front().record);
}

void Checkpoint::for_each_tensor(const std::function<void(const Tensor&)>& visitor) const {
  for (const auto* tensors : {&main().tensors, &main().optimizer().tensors, &main().working_copies, &attached})
    std::ranges::for_each(*tensors, visitor);
  for (const SideFile& file : side_files) visitor(file.content);
}

void set_aside(const Tensor& tensor, Fate fate, Catalog& catalog) {
  for (const auto* pieces : {&tensor.pieces, &tensor.replicas}) {
    for (const Piece& piece : *pieces) catalog.set_aside.emplace(piece.record, fate);
  }
}

void set_aside(const Value& tree, const std::vector<Tensor>& tensors, Fate fate, Catalog& catalog) {
  visit(tree, [&](const Value& part) {
    if (part.is_tensor()) set_aside(tensors.at(part.as_tensor()), fate, catalog);
  });
}

std::map<size_t, std::string> paths_of_tensors(const Value& tree, const std::string& root) {
  std::map<size_t, std::string> paths;
  std::unordered_set<const void*> seen;
  const std::function<void(const Value&, const std::string&)> walk = [&](const Value& part, const std::string& path) {
    const auto descend = [&](const Value& key, const Value& child) {
      if (!child.is_tensor() && !child.is_dict() && !child.is_sequence() && !child.is_object()) return;
      walk(child, path + (path.empty() ? "" : ".") + (key.is_text() ? key.as_text() : describe(key)));
    };
    if (part.is_tensor() || part.is_object()) {
      visit(part, [&](const Value& inner) {
        if (inner.is_tensor()) paths.emplace(inner.as_tensor(), path);
      });
    } else if (part.is_dict() && seen.insert(part.identity()).second) {
      for (const auto& [key, child] : part.entries()) descend(key, child);
    } else if (part.is_sequence() && seen.insert(part.identity()).second) {
      for (size_t i = 0; i < part.items().size(); ++i) descend(i, part.items()[i]);
    }
  };
  walk(tree, root);
  return paths;
}

TensorIndex::TensorIndex(const std::vector<Tensor>& tensors) : tensors_(tensors.data()) {
  by_key_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const std::string key = tensor.key();
    if (find(key) != nullptr) throw input_error("two tensors are named '{}'", key);
    by_key_.add(hash_of(key), &tensor - tensors_);
  }
}

const Tensor* TensorIndex::find(const std::string& key) const {
  const auto row = by_key_.find(hash_of(key), [&](size_t at) {
    return tensors_[at].slot.empty() ? tensors_[at].name == key : tensors_[at].key() == key;
  });
  return row ? &tensors_[*row] : nullptr;
}

std::unordered_map<std::string, std::vector<const Tensor*>> slots_by_parameter(const Optimizer& optimizer) {
  std::unordered_map<std::string, std::vector<const Tensor*>> slots;
  for (const Tensor& tensor : optimizer.tensors) slots[tensor.name].push_back(&tensor);
  return slots;
}

bool is_per_element(const Tensor& slot, const Dims& parameter_shape) {
  // For a 0-dim parameter the shape cannot tell, so go by the names that torch's and OLMo's optimizers use.
  constexpr std::array counters{"step", "mu_product", "eta", "mu", "grad_norm_exp_avg"};
  if (slot.shape != parameter_shape || slot.plain_number) return false;
  return !slot.shape.empty() || std::ranges::find(counters, slot.slot) == counters.end();
}

Value state_of_shard(const Checkpoint& checkpoint, int64_t shard) {
  Value state = checkpoint.state.shallow_copy();
  if (shard >= std::ssize(checkpoint.shard_state)) return state;
  for (const auto& [key, value] : checkpoint.shard_state[shard].entries()) state.set(key, value);
  return state;
}

int64_t size_bytes(const std::vector<Tensor>& tensors) {
  int64_t total = 0;
  for (const Tensor& tensor : tensors) total = checked_add(total, tensor.size_bytes());
  return total;
}

std::optional<DType> main_dtype(const std::vector<Tensor>& model) {
  std::map<DType, int64_t> counts;
  for (const Tensor& tensor : model) {
    if (is_castable(tensor.dtype)) counts[tensor.dtype] += tensor.count();
  }
  if (counts.empty()) return std::nullopt;
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

void renew_ties(std::vector<Tensor>& model) {
  const TensorIndex index(model);
  for (Tensor& tensor : model) {
    const Tensor* first = tensor.tied_to.empty() ? nullptr : index.find(tensor.tied_to);
    if (first == nullptr) continue;
    Tensor alias = *first;
    std::tie(alias.name, alias.tied_to, alias.is_implied) = std::tie(tensor.name, tensor.tied_to, tensor.is_implied);
    tensor = std::move(alias);
  }
}

}  // namespace reshard
