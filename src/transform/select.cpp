#include "transform/select.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/tensor_tree.hpp"
#include "transform/naming.hpp"
#include "transform/scales.hpp"

namespace reshard {
namespace {

void keep_only(Checkpoint& checkpoint, Parts parts) {
  if (parts != Parts::model) require_supported_optimizer(checkpoint);
  if (parts == Parts::all) return;
  if (parts == Parts::model) {
    if (checkpoint.main().tensors.empty()) throw input_error("has no model, which --only model asks for");
    checkpoint.main().optimizer() = {};
  } else {
    if (checkpoint.main().optimizer().empty()) throw input_error("has no optimizer, which --only optimizer asks for");
    checkpoint.main().tensors.clear();
    checkpoint.main().extras = Value::dict();
  }
  checkpoint.main().working_copies.clear();
  for (const Part& further : std::span(checkpoint.parts).subspan(1))
    checkpoint.notes.dropped("the further model '{}', which --model-key can choose", to_string(further.place.path));
  checkpoint.drop_state();
  checkpoint.shard_state.clear();
  std::erase_if(checkpoint.side_files,
                [&](const SideFile& file) { return parts != Parts::model || !file.describes_model; });
}

void check_matches(const Checkpoint& checkpoint, std::string_view option, const std::string& pattern,
                   const std::function<bool(const std::string&)>& matches) {
  if (checkpoint.main().optimizer().naming != Optimizer::Naming::known) {
    throw input_error(
        "{} needs the names of the optimizer's parameters, which the files do not tell; add --optimizer-names or "
        "--only model",
        option);
  }
  const std::vector<std::string> names = all_names(checkpoint);
  if (std::ranges::none_of(names, matches))
    throw usage_error("{} '{}' matches none of the names{}", option, pattern,
                      names.empty() ? ", since there are no tensors" : ", which are " + list_some(names));
}

void filter_names(Checkpoint& checkpoint, const Selection& selection) {
  for (const std::string& glob : selection.include)
    check_matches(checkpoint, "--include", glob, std::bind_front(matches_glob, glob));
  for (const std::string& glob : selection.exclude)
    check_matches(checkpoint, "--exclude", glob, std::bind_front(matches_glob, glob));
  change_names(checkpoint, [&](const std::string& name) {
    const auto matches = [&](const std::string& glob) { return matches_glob(glob, name); };
    const bool is_included = selection.include.empty() || std::ranges::any_of(selection.include, matches);
    return is_included && std::ranges::none_of(selection.exclude, matches) ? std::optional(name) : std::nullopt;
  });
  if (all_names(checkpoint.main()).empty()) throw usage_error("--exclude leaves no tensor");
}

void rename(Checkpoint& checkpoint, const std::string& text) {
  const Renaming renaming(text);
  check_matches(checkpoint, "--rename", text,
                [&](const std::string& name) { return renaming.apply(name).has_value(); });
  change_names(checkpoint, [&](const std::string& name) { return renaming.apply(name).value_or(name); });
}

void cast_models(Checkpoint& checkpoint, DType dtype) {
  for (Part& part : checkpoint.parts) {
    if (const auto scales = scales_in(part); !scales.empty()) {
      const auto& [scale, weight] = *scales.begin();
      throw input_error(
          "is quantised: '{}' is {}, with the scale '{}', so --dtype would make another model of it; add --dequantize, "
          "or leave --dtype out",
          weight->name, name_of(weight->dtype), scale);
    }
    for (Tensor& tensor : part.tensors) {
      if (is_castable(tensor.dtype) || is_float8(tensor.dtype)) tensor.dtype = dtype;
    }
  }
}

}  // namespace

void select(const Selection& selection, Checkpoint& checkpoint) {
  keep_only(checkpoint, selection.parts);
  if (!selection.include.empty() || !selection.exclude.empty()) filter_names(checkpoint, selection);
  for (const std::string& text : selection.rename) rename(checkpoint, text);
  if (selection.dtype) cast_models(checkpoint, *selection.dtype);
}

void cast_to_training_dtype(Checkpoint& checkpoint, std::string_view other_way) {
  const auto scales = scales_in(checkpoint.main());
  for (Tensor& tensor : checkpoint.main().tensors) {
    const DType dtype = checkpoint.training_dtype.value_or(tensor.dtype);
    if (!is_castable(tensor.dtype) || tensor.dtype == dtype || scales.contains(tensor.name)) continue;
    checkpoint.notes.remark("{} tensors are cast to {}, which the job trained in; {}", name_of(tensor.dtype),
                            name_of(dtype), other_way);
    tensor.dtype = dtype;
  }
}

Value to_value(const Selection& selection) {
  Value options = Value::dict();
  if (selection.parts != Parts::all) options.set("only", selection.parts == Parts::model ? "model" : "optimizer");
  if (selection.dtype) options.set("dtype", name_of(*selection.dtype));
  if (!selection.include.empty()) options.set("include", Value::list_of(selection.include));
  if (!selection.exclude.empty()) options.set("exclude", Value::list_of(selection.exclude));
  if (!selection.rename.empty()) options.set("rename", Value::list_of(selection.rename));
  return options;
}

}  // namespace reshard
