#include "family/transformers/alignment.hpp"

#include <algorithm>
#include <cmath>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "family/config.hpp"
#include "family/ties.hpp"
#include "family/transformers/forms.hpp"
#include "transform/naming.hpp"

namespace reshard::family {
namespace {

bool has_same_outline(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  const TensorIndex index(b);
  return a.size() == b.size() && std::ranges::all_of(a, [&](const Tensor& tensor) {
           const Tensor* other = index.find(tensor.name);
           return other != nullptr && other->shape == tensor.shape;
         });
}

/// A config that cannot be parsed is for an export to refuse.
Value config_of_either(const Checkpoint& first, const Checkpoint& second, const Catalog& catalog) {
  Value config;
  attempt([&] { config = config_of(first.side_file(config_name) != nullptr ? first : second, catalog); });
  return config;
}

/// Marian's positions, which are in its state dict but never saved.
Tensor sinusoids_like(const Tensor& tensor, Catalog& catalog) {
  std::string bytes;
  const int64_t width = tensor.shape[1];
  const int64_t sines = (width + 1) / 2;
  for (int64_t position = 0; position < tensor.shape[0]; ++position) {
    for (int64_t column = 0; column < width; ++column) {
      const double power = 2 * static_cast<double>(column % sines) / static_cast<double>(width);
      const double angle = static_cast<double>(position) / std::pow(10000.0, power);
      append(bytes, static_cast<float>(column < sines ? std::sin(angle) : std::cos(angle)));
    }
  }
  Tensor made = Tensor::of(tensor.name, View::dense(catalog.add_bytes(bytes), 0, DType::float32, tensor.shape));
  made.dtype = tensor.dtype;
  return made;
}

/// What the job builds by itself, and a model folder therefore lacks.
void add_unsaved(Checkpoint& checkpoint, const Checkpoint& like, const Fit& wanted, const Value& config,
                 Catalog& catalog) {
  std::vector<Tensor> added;
  const TensorIndex own(checkpoint.main().tensors);
  for (size_t index = 0; index < wanted.reading.places.size(); ++index) {
    const std::optional<Place>& place = wanted.reading.places[index];
    const Tensor& tensor = like.main().tensors[index];
    if (!place || place->entry->is_saved || own.find(tensor.name) != nullptr) continue;
    const bool is_sinusoid =
        config.get("model_type") == "marian" && wanted.misshapen.empty() && tensor.shape.size() == 2;
    added.push_back(is_sinusoid && is_castable(tensor.dtype) ? sinusoids_like(tensor, catalog) : tensor);
    checkpoint.notes.remark("'{}' has the values that the model builds for it, since transformers never saves it",
                            tensor.name);
  }
  std::ranges::move(added, std::back_inserter(checkpoint.main().tensors));
}

/// Masks, layers for predicting several tokens, and the heads of the type's other classes.
void drop_unused(Checkpoint& checkpoint, const Checkpoint& like, std::span<const Fit> fits) {
  const TensorIndex wanted(like.main().tensors);
  const Architecture& architecture = *fits.front().architecture;
  const Reading own(architecture, checkpoint.main().tensors);
  std::set<std::string> unused;
  std::vector<std::string> stored;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const std::string& name = tensor.name;
    const auto has_place = [&](const Fit& fit) {
      return fit.reading.find(fit.reading.form.wrapper + name).has_value();
    };
    const std::optional<Place> place = own.find(name);
    const bool is_of_other_class = !place && std::ranges::any_of(fits, has_place);
    if (!is_of_other_class && !architecture.ignores(name)) continue;
    if (wanted.find(place ? fits.front().reading.form.name_of(architecture, *place) : name) != nullptr) continue;
    unused.insert(name);
    if (tensor.tied_to.empty()) stored.push_back(name);
  }
  if (unused.empty()) return;
  if (!stored.empty()) checkpoint.notes.dropped("{}, which {} does not use", list_some(stored), architecture.name);
  change_names(checkpoint,
               [&](const std::string& name) { return unused.contains(name) ? std::nullopt : std::optional(name); });
}

/// Returns the fits of the other model, or none if there is nothing to go by. If that model is only the text model of
/// `config`, this becomes its config.
std::vector<Fit> fits_of_other(const Checkpoint& checkpoint, const Checkpoint& other, Value& config) {
  const std::vector<Tensor>& model = other.main().tensors;
  if (model.empty() || has_same_outline(checkpoint.main().tensors, model)) return {};
  std::vector<Fit> fits = Fit::all_of(config, model);
  if (!fits.empty() && fits.front().count_of_faults() != 0) {
    std::vector<Fit> of_text = Fit::all_of(config.get("text_config"), model);
    if (!of_text.empty() && of_text.front().count_of_faults() == 0)
      std::tie(fits, config) = std::tuple(std::move(of_text), config.at("text_config"));
  }
  const bool is_usable =
      !fits.empty() && 2 * fits.front().extra.size() < model.size() && !is_quantised(config, fits.front(), model);
  return is_usable ? fits : std::vector<Fit>();
}

void refuse_quantised(const Checkpoint& checkpoint, const Checkpoint& like, const Value& config) {
  const auto is_narrow = [](const Tensor& tensor) { return tensor.shape.size() > 1 && !is_castable(tensor.dtype); };
  const std::vector<Tensor>& model = checkpoint.main().tensors;
  const auto narrow = std::ranges::find_if(model, is_narrow);
  if (!config.get("quantization_config").is_dict() || narrow == model.end() ||
      std::ranges::any_of(like.main().tensors, is_narrow))
    return;
  throw input_error("is quantised, with '{}' in {}, but the template is not; add --dequantize", narrow->name,
                    name_of(narrow->dtype));
}

void take_form(Checkpoint& checkpoint, const Checkpoint& other, const Fit& wanted, const Value& config, bool wraps,
               Catalog& catalog) {
  const Architecture& architecture = *wanted.architecture;
  const std::vector<Tensor>& model = checkpoint.main().tensors;
  const Fit own(wanted.architecture, config, model, wrapper_in(architecture, model));
  if (is_quantised(config, own, model)) return;
  for (const Place& place : wraps && !own.extra.empty() ? own.missing : std::vector<Place>()) {
    if (const Packing* packing = place.entry->packing; packing != nullptr && packing->rule.has("unsupported"))
      throw input_error("is of the class {}, which is unsupported: transformers loads its experts through {}",
                        architecture.name, packing->rule.at("unsupported").as_text());
  }
  Form form = wanted.reading.form;
  if (!wraps) form.wrapper = own.reading.form.wrapper;
  if (change_form(checkpoint, architecture, own.reading, form, catalog))
    checkpoint.notes.remark("the tensors are named and packed as in the other checkpoint, for the class {}",
                            architecture.name);
  std::vector<Tie> ties = Fit(wanted.architecture, config, model, form.wrapper).ties;
  const TensorIndex names(other.main().tensors);
  std::erase_if(ties, [&](const Tie& tie) { return !tie.is_certain || names.find(tie.copy) == nullptr; });
  restore_ties(checkpoint.main().tensors, ties);
}

}  // namespace

void align_with_template(Checkpoint& checkpoint, const Checkpoint& like, Catalog& catalog) {
  Value config = config_of_either(checkpoint, like, catalog);
  refuse_quantised(checkpoint, like, config);
  const std::vector<Fit> fits = fits_of_other(checkpoint, like, config);
  if (fits.empty()) return;
  const bool is_model_folder = checkpoint.format == "hf";
  if (is_model_folder) drop_unused(checkpoint, like, fits);
  take_form(checkpoint, like, fits.front(), config, is_model_folder, catalog);
  add_unsaved(checkpoint, like, fits.front(), config, catalog);
}

void align_for_comparison(Checkpoint& checkpoint, const Checkpoint& other, Catalog& catalog) {
  Value config = config_of_either(other, checkpoint, catalog);
  if (const std::vector<Fit> fits = fits_of_other(checkpoint, other, config); !fits.empty()) {
    const bool is_import = checkpoint.format == "hf" && other.format != "hf";
    drop_unused(checkpoint, other, std::span(fits).first(is_import ? fits.size() : 1));
    take_form(checkpoint, other, fits.front(), config, is_import, catalog);
    for (const Place& place : fits.front().left_out) {
      const std::string name = fits.front().reading.form.name_of(*fits.front().architecture, place);
      if (!place.entry->is_saved)
        std::erase_if(checkpoint.main().tensors, [&](const Tensor& one) { return one.name == name; });
    }
  }
  if (const std::optional<Fit> fit = other.format == "hf" ? Fit::of(config, checkpoint.main().tensors) : std::nullopt)
    spare_float32(checkpoint, *fit);
}

}  // namespace reshard::family
