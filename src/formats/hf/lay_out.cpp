#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "formats/hf/config.hpp"
#include "formats/hf/export_rules.hpp"
#include "formats/hf/hf.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/weight_files.hpp"
#include "transform/naming.hpp"

namespace reshard::hf {
namespace {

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

/// All but those that transformers will tie to another.
std::vector<const Tensor*> tensors_to_store(const Checkpoint& checkpoint, const Value& config, const Catalog& catalog,
                                            std::vector<std::string>& faults) {
  std::vector<const Tensor*> tensors = pointers_to(checkpoint.main().tensors);
  const TensorIndex index(checkpoint.main().tensors);
  for (const Tie& tie : ties_of(config, index)) {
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
  if (const Value prefix = checkpoint.native.get("hf_prefix"); prefix.is_text() && selection.rename.empty()) {
    const std::string& text = prefix.as_text();
    change_names(checkpoint,
                 [&](const std::string& name) { return name.substr(name.starts_with(text) ? text.size() : 0); });
    checkpoint.notes.remark("the wrapper's '{}' is left out of the names", text);
  }
  // For these two, the user's rules may be there only to place a tensor.
  if (target.rules.is_none() || checkpoint.format == "megatron" || checkpoint.format == "meta")
    translate_for_transformers(checkpoint, target.catalog, target.settings.has("allow-mismatch"));
  const auto is_mask = [](const Tensor& tensor) { return matches_glob("*.attn.@(bias|masked_bias)", tensor.name); };
  if (config_of(checkpoint, target.catalog).get("model_type") == "gpt2" &&
      std::erase_if(checkpoint.main().tensors, is_mask) != 0) {
    checkpoint.notes.dropped("the attention masks, which transformers makes by itself");
  }
  // transformers 5 calls this head lm_head in memory, but saves it under the name that all versions load.
  if (config_of(checkpoint, target.catalog).get("model_type") == "gpt_neox") {
    change_names(checkpoint,
                 [](const std::string& name) { return name == "lm_head.weight" ? "embed_out.weight" : name; });
  }
  const bool dtype_was_given = selection.dtype.has_value();
  const bool keeps_dtype = target.settings.has("keep-dtype");
  if (keeps_dtype && dtype_was_given) throw usage_error("--keep-dtype and --dtype contradict each other; give one");
  if (!keeps_dtype && !dtype_was_given) cast_to_training_dtype(checkpoint, "--keep-dtype keeps them");
  std::set<DType> dtypes;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (is_castable(tensor.dtype)) dtypes.insert(tensor.dtype);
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
  Layout layout;
  const bool is_lenient = target.settings.has("allow-mismatch");
  const Value config =
      is_lenient ? config_of(checkpoint, target.catalog) : needed_config(checkpoint, target.catalog, "hf");
  std::vector<std::string> faults = config.is_none() ? std::vector<std::string>{"there is no config"}
                                                     : contradictions(config, checkpoint.main().tensors, layout.notes);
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
  note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.main().extras);

  add_weight_files(layout, tensors, target.size("max-shard-size"), Container::safetensors);
  return layout;
}

}  // namespace reshard::hf
