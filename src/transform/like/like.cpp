#include "transform/like/like.hpp"

#include <algorithm>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "pytorch/further_parts.hpp"
#include "pytorch/tensor_tree.hpp"
#include "trainer/trainer.hpp"
#include "transform/like/template_fit.hpp"

namespace reshard {

bool Resets::has(const Names& names) {
  bool found = false;
  for (const std::string& pattern : patterns_) {
    const auto matches = [&](const std::string& name) {
      return matches_glob(pattern, name) || matches_glob(pattern + ".*", name);
    };
    if (std::ranges::none_of(names, matches)) continue;
    matched_.insert(pattern);
    found = true;
  }
  return found;
}

void Resets::need(const Names& names, std::string_view why) {
  if (!has(names)) refused_.emplace(names.front(), why);
}

void Resets::finish(Notes& notes) const {
  constexpr size_t most = 12;
  std::vector<std::string> reasons;
  std::string options;
  for (const auto& [name, why] : refused_) {
    if (reasons.size() == most) break;
    reasons.push_back(fmt::format("'{}' ({})", name, why));
    options += " --reset " +
               (matches_glob("+([A-Za-z0-9_.-])", name) ? name : "'" + replace_all(escape_glob(name), "'", "?") + "'");
  }
  if (!refused_.empty()) {
    throw input_error("cannot carry over {}{}; to start {} afresh, add{}", join(reasons, ", "),
                      refused_.size() > most ? " and more" : "", refused_.size() == 1 ? "it" : "them", options);
  }
  for (const std::string& pattern : patterns_) {
    if (!matched_.contains(pattern))
      throw usage_error("--reset '{}' names nothing in the source or the template", pattern);
    notes.dropped("'{}', which --reset names", pattern);
  }
}

Value TemplateFit::adopt(const Value& tree) const {
  return checkpoint.attach(tree, [&](size_t position) { return like.attached.at(position); });
}

Tensor TemplateFit::scalar_like(const Tensor& kind, double number) const {
  // Any other type could not hold a count exactly.
  const bool fits_float32 = kind.dtype == DType::float32 && static_cast<float>(number) == number;
  const DType dtype = is_integral(kind.dtype) ? DType::int64 : fits_float32 ? DType::float32 : DType::float64;
  std::string bytes;
  if (dtype == DType::int64) {
    append(bytes, static_cast<int64_t>(number));
  } else if (fits_float32) {
    append(bytes, static_cast<float>(number));
  } else {
    append(bytes, number);
  }
  Tensor tensor = Tensor::of(kind.name, View::dense(catalog.add_bytes(bytes), 0, dtype, {}));
  tensor.slot = kind.slot;
  tensor.plain_number = kind.plain_number;
  return tensor;
}

void TemplateFit::widen(Tensor& tensor, DType dtype) const {
  if (tensor.dtype == dtype) return;
  if (is_castable(tensor.dtype) && is_castable(dtype) && item_bytes(dtype) > item_bytes(tensor.dtype)) {
    tensor.dtype = dtype;
  } else {
    checkpoint.notes.remark("some {} tensors keep their dtype, although the template has {}", name_of(tensor.dtype),
                            name_of(dtype));
  }
}

void TemplateFit::place_further_optimizers() {
  std::vector<Optimizer>& own = checkpoint.main().optimizers;
  const std::vector<Optimizer>& wanted = like.main().optimizers;
  for (size_t i = 1; own.size() == wanted.size() && i < own.size(); ++i) {
    const TreePath& path = wanted[i].place.path;
    const auto has_same_parameters = [](const ParameterGroup& a, const ParameterGroup& b) {
      return a.parameters == b.parameters;
    };
    const Value* taken = find_at(checkpoint.state, path);
    if ((taken != nullptr && !taken->is_none()) ||
        !std::ranges::equal(own[i].groups, wanted[i].groups, has_same_parameters))
      continue;
    checkpoint.state = without_part(checkpoint.state, own[i].place.path);
    if (path.size() == 2 && path.back().is_integer() && !checkpoint.state.has(path.front()))
      checkpoint.state = with_part(checkpoint.state, {path.front()}, Value::list(std::vector<Value>(own.size())));
    own[i].place = {path, wanted[i].place.keys};
  }
}

void TemplateFit::check_further_models() {
  for (const Part& wanted : std::span(like.parts).subspan(1)) {
    const auto own =
        std::ranges::find(checkpoint.parts, wanted.place.path, [](const Part& part) { return part.place.path; });
    if (own == checkpoint.parts.end()) continue;
    const TensorIndex tensors(own->tensors);
    for (const Tensor& place : wanted.tensors) {
      const Tensor* value = tensors.find(place.name);
      const std::string path = to_string(wanted.place.path);
      if (value != nullptr && value->shape != place.shape)
        resets.need({path, path + "." + place.name}, fmt::format("'{}' has the shape {}, not {}", place.name,
                                                                 to_string(value->shape), to_string(place.shape)));
    }
  }
}

void TemplateFit::carry_side_files() {
  for (const SideFile& file : like.side_files) {
    const std::string& name = file.content.name;
    const bool comes_from_template = file.describes_model || is_known_as(&Trainer::job_files, name);
    if (file.shard || contains(name, "rng")) continue;  // A rank without such a file keeps its seed.
    const Resets::Names names{name, name.substr(0, name.find('.'))};
    if (!comes_from_template && checkpoint.side_file(name) == nullptr)
      resets.need(names, "only the template has this file");
    if (!comes_from_template && !resets.has(names)) continue;
    std::erase_if(checkpoint.side_files, [&](const SideFile& own) { return own.content.name == name; });
    checkpoint.side_files.push_back(file);
  }
}

void arrange_like(Checkpoint& checkpoint, const Checkpoint& like, const LikeOptions& options, Catalog& catalog) {
  TemplateFit fit{checkpoint, like, catalog, Resets(options.resets), options.is_foreign};
  fit.place_further_optimizers();
  fold_into_state(checkpoint, catalog);
  fit.check_further_models();
  checkpoint.forget_further_parts();
  fit.carry_model(options.may_be_tied, options.are_equal);
  fit.carry_optimizer();
  fit.carry_state();
  fit.carry_side_files();
  fit.resets.finish(checkpoint.notes);
  checkpoint.native = fit.adopt(like.native);
  checkpoint.facts = like.facts;
  checkpoint.training_dtype = like.training_dtype;
  take_further_parts(checkpoint, catalog);
}

}  // namespace reshard
