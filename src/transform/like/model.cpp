#include <algorithm>
#include <unordered_map>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/tensor_tree.hpp"
#include "transform/like/template_fit.hpp"
#include "transform/naming.hpp"

namespace reshard {
namespace {

using Names = std::vector<std::string>;

/// Finds another name of the same weight among some tensors. DCP stores each name apart, so there a tie is a pair of
/// names that families tie, with equal checksums. Equal values alone are none: experts and adapters start out equal.
class Twins {
 public:
  Twins(const std::vector<Tensor>& model, const TensorIndex& other_side, MayBeTied may_be_tied, const Catalog& catalog)
      : may_be_tied_(may_be_tied), catalog_(catalog) {
    for (const Tensor& tensor : model) {
      if (other_side.find(tensor.name) == nullptr) continue;
      by_first_name_.emplace(tensor.first_name(), &tensor);
      if (tensor.shape.size() == 2) by_content_.emplace(content_key(tensor), &tensor);
    }
  }

  /// For a tensor of the model that the other side lacks.
  [[nodiscard]] const Tensor* of(const Tensor& tensor) const {
    if (const auto tied = by_first_name_.find(tensor.first_name()); tied != by_first_name_.end()) return tied->second;
    const auto [begin, end] = by_content_.equal_range(content_key(tensor));
    const auto equal = std::find_if(begin, end, [&](const auto& other) {
      return may_be_tied_(tensor.name, other.second->name) &&
             have_equal_content(tensor, *other.second, catalog_) == true;
    });
    return equal == end ? nullptr : equal->second;
  }

 private:
  /// Equal for tensors that are known to be equal.
  [[nodiscard]] uint64_t content_key(const Tensor& tensor) const {
    if (tensor.pieces.empty()) return 0;
    const Piece& piece = tensor.pieces.front();
    if (const auto bytes = catalog_.bytes_of(piece.record)) return hash_of(*bytes);
    const uint32_t crc = catalog_.records[piece.record].crc;
    return hash_of(piece.offset_bytes, crc != 0 ? crc : piece.record);
  }

  MayBeTied may_be_tied_;
  const Catalog& catalog_;
  std::unordered_map<std::string, const Tensor*> by_first_name_;
  std::multimap<uint64_t, const Tensor*> by_content_;
};

}  // namespace

void TemplateFit::carry_model(MayBeTied may_be_tied, const AreEqual& are_equal) {
  const auto differ = [&](const Tensor& a, const Tensor& b) {
    if (const std::optional<bool> known = have_equal_content(a, b, catalog)) return !*known;
    return are_equal && a.shape == b.shape && a.dtype == b.dtype && !are_equal(a, b);
  };
  const TensorIndex own(checkpoint.main().tensors);
  const TensorIndex wanted(like.main().tensors);
  const Twins twins_in_template(like.main().tensors, own, may_be_tied, catalog);
  const Twins twins_in_source(checkpoint.main().tensors, wanted, may_be_tied, catalog);
  std::vector<Tensor> model;
  Names missing;
  Names extra;
  Names faults;
  for (const Tensor& place : like.main().tensors) {
    const Tensor* value = own.find(place.name);
    if (value == nullptr) {
      const Tensor* twin = twins_in_template.of(place);
      value = twin != nullptr ? own.find(twin->name) : nullptr;
      if (twin != nullptr && twin->first_name() != place.first_name())
        checkpoint.notes.guessed("'{}' is tied to '{}', since the template has equal values for them", place.name,
                                 twin->name);
    }
    if (resets.has({place.name})) value = &place;
    if (value == nullptr) {
      missing.push_back(place.name);
      continue;
    }
    if (value->shape != place.shape)
      faults.push_back(
          fmt::format("'{}' has the shape {}, not {}", place.name, to_string(value->shape), to_string(place.shape)));
    const Tensor* first = place.tied_to.empty() ? nullptr : own.find(place.tied_to);
    if (first != nullptr && value != &place && differ(*first, *value)) {
      faults.push_back(fmt::format("'{}' differs from '{}', which the template ties it to", place.name, place.tied_to));
    }
    Tensor& tensor = model.emplace_back(*value);
    std::tie(tensor.name, tensor.tied_to) = std::tie(place.name, place.tied_to);
    tensor.is_implied = false;
    widen(tensor, place.dtype);
    if (value == &place) checkpoint.main().working_copies.clear();
  }
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (wanted.find(tensor.name) == nullptr && twins_in_source.of(tensor) == nullptr) extra.push_back(tensor.name);
  }
  if (constexpr size_t most = 3; faults.size() > most) {
    faults[most] = fmt::format("and {} more", faults.size() - most);
    faults.resize(most + 1);
  }
  if (!missing.empty()) faults.push_back(fmt::format("only the template has {}", list_some(missing)));
  if (!extra.empty()) faults.push_back(fmt::format("only the source has {}", list_some(extra)));
  if (!faults.empty()) {
    const std::string rename = suggest_rename(missing, extra);
    throw input_error("does not match the template: {}; {}", join(faults, "; "),
                      rename.empty()
                          ? "--config lets reshard rearrange a model of transformers, --rename and --exclude change "
                            "the source's names, and --reset takes a tensor from the template"
                          : "try " + rename);
  }
  checkpoint.main().tensors = std::move(model);

  Value extras = adopt(like.main().extras);
  for (const auto& entry : like.main().extras.entries()) {
    const Resets::Names names{to_string(TreePath{entry.first})};
    const bool is_of_job = is_foreign && contains(names.front(), "_extra_state");
    if (!checkpoint.main().extras.has(entry.first) && !entry.second.is_none() && !is_of_job)
      resets.need(names, "only the template's model has it");
    if (checkpoint.main().extras.has(entry.first) && !resets.has(names))
      extras.set(entry.first, checkpoint.main().extras.at(entry.first));
  }
  for (const auto& entry : checkpoint.main().extras.entries()) {
    if (!extras.has(entry.first) && !entry.second.is_none())
      resets.need({to_string(TreePath{entry.first})}, "only the source's model has it");
  }
  checkpoint.main().extras = extras;
}

}  // namespace reshard
