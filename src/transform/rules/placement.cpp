#include "transform/rules/placement.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"
#include "transform/like/state_parts.hpp"
#include "transform/reshape.hpp"

namespace reshard {
namespace {

/// `copies` has null where a rank lacks the tensor.
class Merger {
 public:
  Merger(const Rules& rules, const Catalog& catalog) : rules_(rules), catalog_(catalog) {}

  Tensor merge(const std::vector<const Tensor*>& copies, const Rule& rule) {
    const Tensor& first = *copies.front();
    if (rule.split == "replicated" || (!first.slot.empty() && first.shape.empty())) return replicated(copies, rule);
    for (size_t rank = 1; rank < copies.size(); ++rank) {
      if ((copies[rank] == nullptr) == (rule.split == "first")) continue;
      throw input_error("tensor-parallel rank {} {} '{}', against the rule {}", rank,
                        copies[rank] == nullptr ? "lacks" : "also has", first.key(), rule.label);
    }
    if (rule.split == "first") return first;
    std::vector<std::vector<Tensor>> by_part(std::max<size_t>(rule.parts.size(), 1));
    for (const Tensor* copy : copies) {
      auto part = by_part.begin();
      for (Tensor& own : rules_.parts_of(*copy, rule)) (part++)->push_back(std::move(own));
    }
    std::vector<Tensor> parts;
    for (const std::vector<Tensor>& of_ranks : by_part) parts.push_back(concatenate(of_ranks, rule.axis()));
    Tensor whole = concatenate(parts, rule.axis());
    whole.tied_to = first.tied_to;
    return whole;
  }

  std::vector<std::string> differing;

 private:
  /// Values never decide how a tensor is split, but they can show that a rule is wrong.
  Tensor replicated(const std::vector<const Tensor*>& copies, const Rule& rule) {
    Tensor tensor = *copies.front();
    for (size_t rank = 1; rank < copies.size(); ++rank) {
      const Tensor* copy = copies[rank];
      if (copy == nullptr || copy->dtype != tensor.dtype) continue;
      if (tensor.slot == "step" && copy->number(catalog_) != tensor.number(catalog_)) {
        throw input_error("tensor-parallel ranks 0 and {} differ in '{}'; is a file from another step?", rank,
                          tensor.key());
      }
      const bool differs = have_equal_content(tensor.pieces, copy->pieces, catalog_) == false;
      if (copy->shape != tensor.shape || (differs && tensor.shape.size() > 1 && tensor.slot.empty())) {
        throw input_error(
            "'{}' is replicated by the rule {}, but tensor-parallel ranks 0 and {} hold different values; correct that "
            "with --rules",
            tensor.key(), rule.label, rank);
      }
      if (differs && (differing.empty() || differing.back() != tensor.key())) differing.push_back(tensor.key());
      if (!differs) tensor.replicas.insert(tensor.replicas.end(), copy->pieces.begin(), copy->pieces.end());
    }
    return tensor;
  }

  const Rules& rules_;
  const Catalog& catalog_;
};

Range share_of(int64_t count, const Rule& rule, int rank, int degree) {
  if (rule.remainder != "first") return chunk_of(count, degree, rank);
  const auto start = [&](int64_t r) { return count / degree * r + std::min(r, count % degree); };
  return {start(rank), start(rank + 1)};
}

}  // namespace

void require_degree(std::string_view option, int64_t degree, int64_t most, std::string_view what,
                    const std::function<bool(int64_t)>& divides) {
  constexpr int64_t highest = 65536;
  if (degree <= highest && divides(degree)) return;
  std::vector<std::string> others;
  for (int64_t other = 1; other <= std::min(most, highest); ++other) {
    if (divides(other)) others.push_back(std::to_string(other));
  }
  throw usage_error("--{} {} does not divide {}; {}", option, degree, what,
                    others.empty() ? "no degree does" : "these do: " + join(others, ", "));
}

void check_state_follows_parameters(const Checkpoint& checkpoint) {
  if (checkpoint.main().optimizer().naming != Optimizer::Naming::known) {
    throw input_error(
        "does not tell which parameter each optimizer id is, so rules cannot be applied to its state; use "
        "--optimizer-names or --only model");
  }
  const TensorIndex model(checkpoint.main().tensors);
  for (const Tensor& tensor : checkpoint.main().optimizer().tensors) {
    const Tensor* parameter = model.find(tensor.name);
    if (tensor.shape.empty() || parameter == nullptr || tensor.shape == parameter->shape) continue;
    throw input_error("'{}' has the shape {}, not its parameter's {}, so no rule fits it; use --only model",
                      tensor.key(), to_string(tensor.shape), to_string(parameter->shape));
  }
}

Checkpoint merge_ranks(std::vector<Checkpoint> ranks, const Rules& rules, const Catalog& catalog) {
  if (ranks.size() == 1) return std::move(ranks.front());
  std::ranges::for_each(ranks, check_state_follows_parameters);
  Merger merger(rules, catalog);
  Checkpoint& first = ranks.front();
  const auto merge_all = [&](const std::function<const std::vector<Tensor>&(const Checkpoint&)>& part_of) {
    std::vector<TensorIndex> indices;
    for (const Checkpoint& rank : ranks) {
      indices.emplace_back(part_of(rank));
      for (const Tensor& tensor : part_of(rank)) {
        if (indices.front().find(tensor.key()) == nullptr)
          throw input_error("tensor-parallel rank {} has '{}', which rank 0 lacks; is it from another run?",
                            indices.size() - 1, tensor.key());
      }
    }
    std::vector<Tensor> merged;
    for (const Tensor& tensor : part_of(first)) {
      std::vector<const Tensor*> copies;
      for (const TensorIndex& index : indices) copies.push_back(index.find(tensor.key()));
      const Rule& rule = rules.placing(tensor);
      merged.push_back(merger.merge(copies, rule));
      merged.back().rule = rule.label;
    }
    return merged;
  };
  first.main().tensors = merge_all([](const Checkpoint& rank) -> auto& { return rank.main().tensors; });
  first.main().optimizer().tensors =
      merge_all([](const Checkpoint& rank) -> auto& { return rank.main().optimizer().tensors; });
  for (size_t rank = 1; rank < ranks.size(); ++rank) {
    first.notes.add(ranks[rank].notes);
    first.shards += ranks[rank].shards;
    for (const auto& [key, value] : first.state.entries()) {
      if (!key.is_text() || !is_progress_counter(key.as_text()) || !value.is_number() ||
          ranks[rank].state.get(key) == value)
        continue;
      throw input_error("tensor-parallel ranks 0 and {} differ in {}; is a file from another step?", rank,
                        describe(key));
    }
  }
  note_differing_copies(first.notes, merger.differing);
  const Value state = first.state;
  for (const auto& entry : state.entries()) {
    if (!is_rng_key(entry.first)) continue;
    first.state = first.state.without({entry.first.as_text()});
    first.notes.dropped("{}, which belongs to one tensor-parallel rank", describe(entry.first));
  }
  first.main().working_copies.clear();
  first.native = {};
  return std::move(first);
}

std::optional<Tensor> slice_for_rank(const Tensor& tensor, const Rule& rule, const Rules& rules, int rank, int degree) {
  if (rule.split == "first" && rank != 0) return std::nullopt;
  if (!rule.split.is_integer() || (!tensor.slot.empty() && tensor.shape.empty())) return tensor;
  std::vector<Tensor> parts = rules.parts_of(tensor, rule);
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t length = rule.axis() < tensor.shape.size() ? parts[i].shape[rule.axis()] : 1;
    // The blocks are those of the first part. Further parts have blocks of the same size.
    const int64_t first_length =
        rule.parts.empty() ? length : length * rules.size(rule.parts[0]) / rules.size(rule.parts[i]);
    const int64_t block = rule.blocks.is_none() ? 1 : first_length / rules.size(rule.blocks);
    if (block == 0 || length % block != 0 || (!rule.blocks.is_none() && first_length % rules.size(rule.blocks) != 0)) {
      throw input_error("'{}' has the shape {}, which does not divide into the blocks of the rule {}", tensor.key(),
                        to_string(tensor.shape), rule.label);
    }
    // Uneven shares of fused parts could not be told apart again.
    if ((rule.remainder == "none" || parts.size() > 1) && length / block % degree != 0) {
      throw usage_error("'{}' has {} {} to share, which {} ranks cannot divide evenly", tensor.key(), length / block,
                        rule.blocks.is_none() ? "rows or columns" : "blocks", degree);
    }
    const Range share = share_of(length / block, rule, rank, degree);
    parts[i] = slice(parts[i], rule.axis(), share.begin * block, share.size() * block);
  }
  Tensor result = concatenate(parts, rule.axis());
  result.tied_to = tensor.tied_to;
  return result;
}

}  // namespace reshard
