#include "transform/rules/placement.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "transform/reshape.hpp"

namespace reshard {
namespace {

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
                    others.empty() ? "no number does" : "these do: " + join(others, ", "));
}

std::optional<std::string> why_rules_do_not_fit(const Checkpoint& checkpoint, const Part& part) {
  const TensorIndex model(part.tensors);
  for (const Optimizer& optimizer : part.optimizers) {
    if (optimizer.naming != Optimizer::Naming::known)
      return "does not tell which parameter each optimizer id is, so rules cannot be applied to its state without "
             "--optimizer-names";
    if (const auto nested = nested_state_in(optimizer, checkpoint))
      return fmt::format("has the nested optimizer state '{}', which no rule fits", *nested);
    for (const Tensor& tensor : optimizer.tensors) {
      const Tensor* parameter = model.find(tensor.name);
      if (tensor.shape.empty() || parameter == nullptr || tensor.shape == parameter->shape) continue;
      return fmt::format("'{}' has the shape {}, not its parameter's {}, so no rule fits it", tensor.key(),
                         to_string(tensor.shape), to_string(parameter->shape));
    }
  }
  return std::nullopt;
}

void check_state_follows_parameters(const Checkpoint& checkpoint, const Part& part) {
  if (const auto why = why_rules_do_not_fit(checkpoint, part))
    throw input_error("{}; --only model reads the weights", *why);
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
