#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/check.hpp"
#include "family/config.hpp"
#include "formats/hf/hf.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/weight_files.hpp"

namespace reshard::hf {
namespace {

/// transformers 5 loads a model in the dtype that its config names.
std::string with_dtype(std::string_view config, DType dtype) {
  return edit_json_texts(config, [&](const std::string& key, const std::string& text) {
    const std::optional<DType> named = find_dtype(&DTypeInfo::name, text);
    return (key == "dtype" || key == "torch_dtype") && named && is_castable(*named) ? std::string(name_of(dtype))
                                                                                    : text;
  });
}

/// All but those that transformers will tie to another.
std::vector<const Tensor*> tensors_to_store(const Checkpoint& checkpoint, const Value& config, const Catalog& catalog,
                                            std::vector<std::string>& faults) {
  std::vector<const Tensor*> tensors = pointers_to(checkpoint.main().tensors);
  const TensorIndex index(checkpoint.main().tensors);
  for (const family::Tie& tie : family::ties_of(config, index)) {
    const Tensor* other = index.find(tie.other);
    if (other == nullptr || config.get("tie_word_embeddings") != true) continue;
    const std::optional<bool> equal = have_equal_content(*index.find(tie.embedding), *other, catalog);
    if (equal == true) std::erase(tensors, other);
    if (equal == false)
      faults.push_back(
          fmt::format("tie_word_embeddings is true, but '{}' differs from '{}'", tie.other, tie.embedding));
  }
  return tensors;
}

}  // namespace

void prepare(Checkpoint& checkpoint, const Target& target, const Selection& selection) {
  const bool dtype_was_given = selection.dtype.has_value();
  const bool keeps_dtype = target.settings.has("keep-dtype");
  if (keeps_dtype && dtype_was_given) throw usage_error("--keep-dtype and --dtype contradict each other; give one");
  if (!keeps_dtype && !dtype_was_given) cast_to_training_dtype(checkpoint, "--keep-dtype keeps them");
  std::set<DType> dtypes;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (is_castable(tensor.dtype)) dtypes.insert(tensor.dtype);
  }
  const std::optional<std::string_view> config = checkpoint.side_text(family::config_name, target.catalog);
  if (!config || dtypes.size() != 1) return;
  if (const std::string text = with_dtype(*config, *dtypes.begin()); text != *config) {
    set_side_text(checkpoint, target.catalog, std::string(family::config_name), text);
    checkpoint.notes.remark("the dtype in {} is changed to {}, which the tensors have", family::config_name,
                            name_of(*dtypes.begin()));
  }
}

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  Layout layout;
  const bool is_lenient = target.settings.has("allow-mismatch");
  const Value config = is_lenient ? family::config_of(checkpoint, target.catalog)
                                  : family::needed_config(checkpoint, target.catalog, "hf");
  std::vector<std::string> faults = config.is_none()
                                        ? std::vector<std::string>{"there is no config"}
                                        : family::contradictions(config, checkpoint.main().tensors, layout.notes);
  const std::vector<const Tensor*> tensors = tensors_to_store(checkpoint, config, target.catalog, faults);
  if (constexpr size_t most = 4; faults.size() > most) {
    faults.erase(faults.begin() + 2, faults.end() - 2);
    faults.insert(faults.begin() + 2, "...");
  }
  if (!faults.empty() && !is_lenient) {
    throw input_error(
        "contradicts {}, so transformers would not load these weights: {}; mend that with --rename, --exclude or "
        "--config, or pass --allow-mismatch",
        family::config_name, join(faults, "; "));
  }
  if (!faults.empty()) layout.notes.unchecked("transformers may not load these weights: {}", join(faults, "; "));
  note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.main().extras);

  add_weight_files(layout, tensors, target.size("max-shard-size"), Container::safetensors);
  return layout;
}

}  // namespace reshard::hf
