/// Makes of a checkpoint what `save_pretrained` would write, or refuses it.
#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/check.hpp"
#include "family/config.hpp"
#include "family/ties.hpp"
#include "family/transformers/forms.hpp"
#include "formats/hf/adapter.hpp"
#include "formats/hf/hf.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/side_files.hpp"

namespace reshard::hf {
namespace {

using family::Fit;
using family::Tie;

/// Marks the names that the folder leaves out, since transformers will tie them again.
void imply_ties(Checkpoint& checkpoint, const std::vector<Tie>& ties, const Target& target, family::Misfit& misfit) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  std::map<std::string, Tensor*> by_name;
  for (Tensor& tensor : model) by_name[tensor.name] = &tensor;

  std::set<std::string> implied;
  for (const Tie& tie : ties) {
    if (!by_name.contains(tie.original) || !by_name.contains(tie.copy)) continue;
    const Tensor& original = *by_name.at(tie.original);
    Tensor& copy = *by_name.at(tie.copy);
    if (!tie.is_certain && !copy.is_implied) continue;
    std::optional<bool> are_equal =
        original.shape == copy.shape ? have_equal_content(original, copy, target.catalog) : false;
    if (!are_equal && target.are_equal) are_equal = original.dtype == copy.dtype && target.are_equal(original, copy);
    if (are_equal == true) {
      implied.insert(tie.copy);
      by_name.at(tie.original)->tied_to.clear();
      copy = original;
      std::tie(copy.name, copy.tied_to) = std::tie(tie.copy, tie.original);
    } else if (are_equal == false && tie.is_chosen && misfit.faults.empty()) {
      misfit = {{fmt::format("tie_word_embeddings is true, but '{}' differs from '{}'", tie.copy, tie.original)},
                "give a config in which it is false with --config"};
    }
  }
  for (Tensor& tensor : model) tensor.is_implied = implied.contains(tensor.name);
  // The first name of a weight is the one that is stored.
  std::ranges::stable_partition(model, std::not_fn(&Tensor::is_implied));
}

void drop_unsaved(Checkpoint& checkpoint, const Fit& fit) {
  std::vector<std::string> names;
  std::erase_if(checkpoint.main().tensors, [&](const Tensor& tensor) {
    const std::optional<family::Place> place = fit.reading.find(tensor.name);
    const bool is_unsaved = place && !place->entry->is_saved;
    if (is_unsaved) names.push_back(tensor.name);
    return is_unsaved;
  });
  if (!names.empty()) checkpoint.notes.dropped("{}, which transformers builds and never saves", list_some(names));
}

/// A model that was loaded from a folder is saved in that folder's form, but with its prefix.
family::Form form_to_write(const Fit& fit, const Value& config, const Target& target) {
  const family::Architecture& architecture = *fit.architecture;
  family::Form form;
  if (!target.settings.has("keep-names")) {
    const Fit base(fit.architecture, config, target.base.tensors);
    const bool is_usable = base.missing.empty() && !is_quantised(config, base, target.base.tensors);
    form = is_usable && target.base.has_shapes ? base.reading.form : saved_form(architecture);
    if (is_usable && !target.base.has_shapes) form.style = base.reading.form.style;
    form.style &= ~family::style::other_prefix;
    for (auto& exception : form.exceptions) exception.second &= ~family::style::other_prefix;
  }
  if (fit.is_guessed) form.style |= fit.reading.form.style & family::style::other_prefix;
  return form;
}

void take_saved_form(Checkpoint& checkpoint, const Fit& fit, const Value& config, const Target& target) {
  if (target.keeps_form && !target.settings.has("keep-names")) return;
  drop_unsaved(checkpoint, fit);
  if (!change_form(checkpoint, *fit.architecture, fit.reading, form_to_write(fit, config, target), target.catalog))
    return;
  checkpoint.notes.remark("the tensors are named and packed as transformers {} the class {}",
                          target.settings.has("keep-names") ? "has them in memory for" : "saves",
                          fit.architecture->name);
}

/// transformers 5 loads a model in the dtype that its config names.
std::string with_dtype(std::string_view config, const std::vector<Tensor>& model, Notes& notes) {
  const std::optional<DType> dtype = main_dtype(model);
  const auto is_main = [&](const Tensor& tensor) { return !is_castable(tensor.dtype) || tensor.dtype == dtype; };
  const bool is_mixed = !std::ranges::all_of(model, is_main);
  return edit_json_texts(config, [&](const std::string& key, const std::string& text) {
    const std::optional<DType> named = find_dtype(&DTypeInfo::name, text);
    if ((key != "dtype" && key != "torch_dtype") || !dtype || !named || !is_castable(*named) || named == dtype)
      return text;
    const auto is_stored_so = [&](const Tensor& one) { return one.dtype == named && one.shape.size() > 1; };
    const auto is_cast = [](const Tensor& one) {
      return !one.pieces.empty() && one.pieces.front().stored != one.dtype;
    };
    if (is_mixed && std::ranges::none_of(model, is_cast) && std::ranges::any_of(model, is_stored_so)) return text;
    notes.remark("the dtype in {} is changed to {}, which the tensors have", family::config_name, name_of(*dtype));
    return std::string(name_of(*dtype));
  });
}

void mend_config(Checkpoint& checkpoint, const Value& config, bool is_plain, Catalog& catalog) {
  drop_byte_order_mark(checkpoint, catalog, family::config_name);
  // BitNet can quantise plain weights as it loads them.
  if (is_plain && config.get("quantization_config").is_dict() &&
      config.at("quantization_config").get("quantization_mode") != "online") {
    family::edit_config(checkpoint, catalog, [](const Value& own) { return own.without({"quantization_config"}); });
    checkpoint.notes.dropped("the quantization_config in {}, since the tensors are not quantised", family::config_name);
  }
  const std::optional<std::string_view> given = checkpoint.side_text(family::config_name, catalog);
  if (!given) return;
  const std::string text = with_dtype(*given, checkpoint.main().tensors, checkpoint.notes);
  if (text != *given) set_side_text(checkpoint, catalog, std::string(family::config_name), text);
}

/// Some releases hold a base model, under the config of the class that it was trained in.
std::optional<Fit> fit_for_export(Checkpoint& checkpoint, const Value& config, const Target& target) {
  const std::vector<Tensor>& model = checkpoint.main().tensors;
  std::optional<Fit> fit = family::known_fit(config, model);
  if (!fit || fit->missing.empty() || (fit->reading.form.style & family::style::other_prefix) == 0) return fit;
  Fit best = std::move(Fit::all_of(config, model).front());
  const auto is_whole_in_base = [&](const Fit& one) {
    return Fit(one.architecture, config, target.base.tensors).missing.empty();
  };
  const bool is_released_so = target.keeps_form || (is_whole_in_base(best) && !is_whole_in_base(*fit));
  if (best.count_of_faults() != 0 || !best.reading.form.wrapper.empty() || !is_released_so) return fit;
  checkpoint.notes.remark("the tensors are those of {}, though the config names {}", best.architecture->name,
                          fit->architecture->name);
  return best;
}

void settle(const family::Misfit& misfit, const Target& target, Notes& notes) {
  if (misfit.faults.empty()) return;
  if (!target.settings.has("allow-mismatch")) {
    throw input_error("contradicts {}, so transformers would not load these weights: {}; {}, or pass --allow-mismatch",
                      family::config_name, join(misfit.faults, "; "), misfit.remedy);
  }
  notes.unchecked("transformers may not load these weights: {}", join(misfit.faults, "; "));
}

}  // namespace

void prepare(Checkpoint& checkpoint, const Target& target, const Selection& selection) {
  const bool keeps_dtype = target.settings.has("keep-dtype");
  if (keeps_dtype && selection.dtype) throw usage_error("--keep-dtype and --dtype contradict each other; give one");
  const Value config = target.settings.has("allow-mismatch") ? family::config_of(checkpoint, target.catalog)
                                                             : family::needed_config(checkpoint, target.catalog, "hf");
  split_off_adapter(checkpoint, target);
  std::vector<Tensor>& model = checkpoint.main().tensors;
  std::optional<Fit> fit = fit_for_export(checkpoint, config, target);
  const bool follows_base = !fit && !target.base.tensors.empty();
  if (follows_base && !target.settings.has("keep-names")) take_names_of(checkpoint, target.base, target.catalog);
  family::Misfit misfit = config.is_none() ? family::Misfit{{"there is no config"}}
                                           : misfit_of(config, model, fit, target.base, checkpoint.notes);
  if (!keeps_dtype && !selection.dtype) cast_to_training_dtype(checkpoint, "--keep-dtype keeps them");
  if (fit) spare_float32(checkpoint, *fit);

  const bool is_plain = fit && !is_quantised(config, *fit, model);
  const std::vector<Tie> ties = fit            ? fit->ties
                                : follows_base ? ties_by_base(target.base, config, model)
                                               : family::usual_ties(config, model);
  if (fit) {
    std::vector<Tie> certain;
    std::ranges::copy_if(ties, std::back_inserter(certain), &Tie::is_certain);
    family::restore_ties(model, certain);
  }
  imply_ties(checkpoint, ties, target, misfit);
  settle(misfit, target, checkpoint.notes);
  if (is_plain && misfit.faults.empty()) take_saved_form(checkpoint, *fit, config, target);
  mend_config(checkpoint, config, is_plain && misfit.faults.empty(), target.catalog);
}

}  // namespace reshard::hf
