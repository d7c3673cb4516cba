#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/hf/config.hpp"
#include "formats/hf/hf.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/side_files.hpp"

namespace reshard::hf {
namespace {

constexpr int64_t default_shard_bytes = 5'000'000'000;

/// transformers 5 loads a model in the dtype that its config names. Only those words change, so the rest stays as it
/// is.
std::string with_dtype(std::string text, DType dtype) {
  for (const std::string_view key : {R"("dtype")", R"("torch_dtype")"}) {
    for (size_t at = text.find(key); at != std::string::npos; at = text.find(key, at + 1)) {
      const size_t open = text.find_first_not_of(" \t\r\n:", at + key.size());
      if (open == std::string::npos || text[open] != '"') continue;
      const size_t length = text.find('"', open + 1) - open - 1;
      const std::optional<DType> named = find_dtype(&DTypeInfo::name, text.substr(open + 1, length));
      if (named && is_castable(*named)) text.replace(open + 1, length, name_of(dtype));
    }
  }
  return text;
}

/// Nothing if the stored checksums cannot tell.
std::optional<bool> are_equal(const Tensor& a, const Tensor& b, const Catalog& catalog) {
  const auto first_name = [](const Tensor& tensor) { return tensor.tied_to.empty() ? tensor.name : tensor.tied_to; };
  if (a.shape != b.shape) return false;
  if (first_name(a) == first_name(b)) return true;
  if (a.pieces.size() != b.pieces.size()) return std::nullopt;
  for (size_t i = 0; i < a.pieces.size(); ++i) {
    if (const auto equal = have_equal_content(a.pieces[i], b.pieces[i], catalog); equal != true) return equal;
  }
  return true;
}

/// All but those that transformers will tie to another.
std::vector<const Tensor*> tensors_to_store(const Checkpoint& checkpoint, const Value& config, const Catalog& catalog,
                                            std::vector<std::string>& faults) {
  std::vector<const Tensor*> tensors = pointers_to(checkpoint.model);
  const TensorIndex index(checkpoint.model);
  for (const Tie& tie : ties_of(config, index)) {
    const Tensor* other = index.find(tie.other);
    if (other == nullptr || config.get("tie_word_embeddings") != true) continue;
    const std::optional<bool> equal = are_equal(*index.find(tie.embedding), *other, catalog);
    if (equal == true) std::erase(tensors, other);
    if (equal == false)
      faults.push_back(
          fmt::format("tie_word_embeddings is true, but '{}' differs from '{}'", tie.other, tie.embedding));
  }
  return tensors;
}

std::vector<std::vector<const Tensor*>> deal_into_files(const std::vector<const Tensor*>& tensors, int64_t most_bytes) {
  std::vector<std::vector<const Tensor*>> files;
  int64_t filled = 0;
  for (const Tensor* tensor : tensors) {
    if (files.empty() || filled + tensor->size_bytes() > most_bytes) {
      files.emplace_back();
      filled = 0;
    }
    files.back().push_back(tensor);
    filled += tensor->size_bytes();
  }
  return files;
}

void add_shards_and_index(Layout& layout, const std::vector<std::vector<const Tensor*>>& files) {
  Value file_by_name = Value::dict();
  int64_t total_bytes = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    layout.files.push_back(
        safetensors_file(fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, files.size()), files[i]));
    for (const Tensor* tensor : files[i]) {
      file_by_name.set(tensor->name, layout.files.back().name);
      total_bytes += tensor->size_bytes();
    }
  }
  const Value index =
      Value::dict({{"metadata", Value::dict({{"total_size", total_bytes}})}, {"weight_map", file_by_name}});
  layout.files.push_back(file_of_bytes("model.safetensors.index.json", to_json(index) + "\n"));
}

}  // namespace

void prepare(Checkpoint& checkpoint, const Target& target, bool dtype_was_given) {
  const bool keeps_dtype = target.settings.has("keep-dtype");
  if (keeps_dtype && dtype_was_given) throw usage_error("--keep-dtype and --dtype contradict each other; give one");
  std::set<DType> dtypes;
  for (Tensor& tensor : checkpoint.model) {
    if (!is_castable(tensor.dtype)) continue;
    if (!keeps_dtype && !dtype_was_given && tensor.dtype != checkpoint.training_dtype.value_or(tensor.dtype)) {
      checkpoint.notes.remark("{} tensors are cast to {}, which the job trained in; --keep-dtype keeps them",
                              name_of(tensor.dtype), name_of(*checkpoint.training_dtype));
      tensor.dtype = *checkpoint.training_dtype;
    }
    dtypes.insert(tensor.dtype);
  }
  const std::optional<std::string_view> config = checkpoint.side_text(config_name, target.catalog);
  if (!config || dtypes.size() != 1) return;
  if (const std::string text = with_dtype(std::string(*config), *dtypes.begin()); text != *config) {
    set_side_text(checkpoint, target.catalog, std::string(config_name), text);
    checkpoint.notes.remark("the dtype in {} is changed to {}, which the tensors have", config_name,
                            name_of(*dtypes.begin()));
  }
}

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  Layout layout{.claims = {"model?(-+([0-9])-of-+([0-9])).safetensors?(.index.json)"}};
  const bool is_lenient = target.settings.has("allow-mismatch");
  const Value config = config_of(checkpoint, target.catalog);
  if (config.is_none() && !is_lenient) {
    throw usage_error(
        "--to hf needs the model's {}, which the source lacks; give that file or its folder with --config",
        config_name);
  }
  std::vector<std::string> faults = config.is_none() ? std::vector<std::string>{"there is no config"}
                                                     : contradictions(config, checkpoint.model, layout.notes);
  const std::vector<const Tensor*> tensors = tensors_to_store(checkpoint, config, target.catalog, faults);
  if (constexpr size_t most = 4; faults.size() > most) {
    faults.erase(faults.begin() + 2, faults.end() - 2);
    faults.insert(faults.begin() + 2, "...");
  }
  if (!faults.empty() && !is_lenient) {
    throw input_error(
        "contradicts {}, so transformers would not load these weights: {}; mend that with --rename, --exclude or "
        "--config, or pass --allow-mismatch",
        config_name, join(faults, "; "));
  }
  if (!faults.empty()) layout.notes.unchecked("transformers may not load these weights: {}", join(faults, "; "));
  note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.model_extras);

  const auto files = deal_into_files(tensors, target.size("max-shard-size").value_or(default_shard_bytes));
  files.size() == 1 ? layout.files.push_back(safetensors_file("model.safetensors", files.front()))
                    : add_shards_and_index(layout, files);
  layout.files.back().is_marker = true;
  return layout;
}

}  // namespace reshard::hf
