#include "compute/average.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "compute/dequantize.hpp"
#include "compute/weighted_sum.hpp"
#include "family/config.hpp"
#include "family/dialects.hpp"
#include "family/transformers/alignment.hpp"
#include "pytorch/adapter.hpp"
#include "pytorch/replicas.hpp"

namespace reshard {
namespace {

/// Under another of its names, if that is the only one that the source has.
const Tensor* counterpart_of(const Tensor& tensor, const TensorIndex& source) {
  const Tensor* same = source.find(tensor.name);
  return same != nullptr ? same : source.find(tensor.first_name());
}

/// Empty if the two have the same tensors.
std::string first_difference(const Part& source, const Part& last) {
  const TensorIndex own(source.tensors);
  const TensorIndex wanted(last.tensors);
  for (const Tensor& tensor : last.tensors) {
    const Tensor* other = counterpart_of(tensor, own);
    if (other == nullptr) return fmt::format("lacks '{}', which the last source has", tensor.name);
    if (other->shape != tensor.shape ||
        (is_castable(tensor.dtype) ? !is_castable(other->dtype) : other->dtype != tensor.dtype))
      return fmt::format("has '{}' in {} of shape {}, but the last source has {} of shape {}", tensor.name,
                         name_of(other->dtype), to_string(other->shape), name_of(tensor.dtype),
                         to_string(tensor.shape));
  }
  for (const Tensor& tensor : source.tensors) {
    if (counterpart_of(tensor, wanted) == nullptr)
      return fmt::format("has '{}', which the last source lacks", tensor.name);
  }
  return "";
}

/// Sources that are named or packed in different ways meet in the names of transformers.
void bring_to_one_form(std::span<const Averaged> sources, Catalog& catalog, const AreEqual& are_equal) {
  Checkpoint& last = *sources.back().checkpoint;
  const auto is_alike = [&](const Averaged& one) {
    return first_difference(one.checkpoint->main(), last.main()).empty();
  };
  if (std::ranges::all_of(sources, is_alike)) return;
  for (const Averaged& source : sources)
    blame(source.label,
          [&] { family::to_dialect(*source.checkpoint, family::Dialect::hub, catalog, {.are_equal = are_equal}); });
  for (const Averaged& source : sources.first(sources.size() - 1)) {
    blame(source.label, [&] {
      family::align_for_comparison(*source.checkpoint, last, catalog);
      if (const std::string difference = first_difference(source.checkpoint->main(), last.main()); !difference.empty())
        throw input_error("{}; only checkpoints of one model can be averaged", difference);
    });
  }
}

void check_can_be_averaged(const Checkpoint& checkpoint) {
  const Part& part = checkpoint.main();
  refuse_if_quantised(part, "add --dequantize to average it");
  if (has_lora(part) || checkpoint.format == "peft")
    throw input_error(
        "has an adapter, and the product of two means is not the mean of the products; merge each with --base or "
        "--merge, and average those");
  if (const auto complex = std::ranges::find_if(part.tensors, is_complex, &Tensor::dtype);
      complex != part.tensors.end())
    throw input_error("has '{}' in {}, which cannot be averaged; leave it out with --exclude", complex->name,
                      name_of(complex->dtype));
}

/// One that holds the values of both.
DType wider_of(DType a, DType b) { return a == b ? a : std::min({a, b, DType::float32}); }

}  // namespace

void average_into_last(std::span<const Averaged> sources, double divisor, const Computer& computer,
                       const AreEqual& are_equal) {
  for (const Averaged& source : sources) blame(source.label, [&] { check_can_be_averaged(*source.checkpoint); });
  bring_to_one_form(sources, computer.catalog, are_equal);
  Checkpoint& last = *sources.back().checkpoint;
  std::vector<TensorIndex> indexes;
  for (const Averaged& source : sources) indexes.emplace_back(source.checkpoint->main().tensors);

  std::vector<Tensor> result;
  std::vector<std::string> differing;
  for (const Tensor& tensor : last.main().tensors) {
    std::vector<Term> terms;
    Tensor like = tensor;
    for (size_t i = 0; i < sources.size(); ++i) {
      const Tensor& term = terms.emplace_back(Term{*counterpart_of(tensor, indexes[i]), sources[i].weight}).tensor;
      const Tensor* first = indexes[i].find(tensor.first_name());
      if (first == nullptr || first->first_name() != term.first_name()) like.tied_to.clear();
      like.dtype = wider_of(like.dtype, term.dtype);
    }
    const bool is_computed = is_castable(tensor.dtype) && like.tied_to.empty();
    const auto differs = [&](const Term& term) {
      const std::optional<bool> is_equal = have_equal_content(term.tensor.pieces, tensor.pieces, computer.catalog);
      return is_equal ? !*is_equal : are_equal && !are_equal(term.tensor, tensor);
    };
    if (!is_castable(tensor.dtype) && std::ranges::any_of(terms, differs)) differing.push_back(tensor.name);
    result.push_back(is_computed ? weighted_sum(like, terms, divisor, computer) : tensor);
  }
  renew_ties(last.main().tensors = std::move(result));
  if (!differing.empty())
    last.notes.remark(
        "tensors that are not floating-point and differ between the sources are taken from the last source: {}",
        list_some(differing));
}

}  // namespace reshard
