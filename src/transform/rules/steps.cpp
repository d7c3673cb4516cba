#include "transform/rules/steps.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.hpp"
#include "transform/computed.hpp"
#include "transform/multiplied.hpp"
#include "transform/reshape.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard {
namespace {

constexpr int64_t longest_stack = 1 << 20;

bool is_counter(const Tensor& tensor) { return !tensor.slot.empty() && tensor.shape.empty(); }

/// A -1 stands for what the other sizes leave of `count`.
Dims shape_from(const std::vector<Value>& sizes, int64_t count, const Value& config) {
  Dims shape;
  for (const Value& size : sizes) shape.push_back(size == -1 ? 1 : size_from(size, config));
  if (const auto open = std::ranges::find(sizes, Value(-1)); open != sizes.end())
    shape[open - sizes.begin()] = count / count_of(shape);
  return shape;
}

Error misfit(const Tensor& tensor, std::string_view expected, const StepContext& context) {
  return input_error("'{}' has the shape {}, but the rule {} expects {}", tensor.key(), to_string(tensor.shape),
                     context.label, expected);
}

Tensor padded(const RuleStep& step, const Tensor& tensor, const StepContext& context) {
  const int64_t before = size_from(step.from.front(), context.config);
  const int64_t after = size_from(step.to.front(), context.config);
  if (step.axis >= tensor.shape.size() || tensor.shape[step.axis] != before)
    throw misfit(tensor, fmt::format("a length of {} along axis {}", before, step.axis), context);
  if (after < before)
    context.notes.dropped("the padding from {} to {}, by the rule {}", after, before - 1, context.label);
  return with_length(tensor, step.axis, after, context.catalog);
}

Tensor reshaped(const RuleStep& step, const Tensor& tensor, const StepContext& context) {
  const Dims before = shape_from(step.from, tensor.count(), context.config);
  const Dims after = shape_from(step.to, tensor.count(), context.config);
  if (tensor.shape != before || count_of(after) != tensor.count())
    throw misfit(tensor, fmt::format("{}, and as many elements in {}", to_string(before), to_string(after)), context);
  return with_shape(tensor, after);
}

Tensor interleaved(const RuleStep& step, const Tensor& tensor, const StepContext& context) {
  if (step.axis >= tensor.shape.size() || tensor.shape[step.axis] % 2 != 0)
    throw misfit(tensor, fmt::format("two halves along axis {}", step.axis), context);
  const int64_t half = tensor.shape[step.axis] / 2;
  if (step.is_inverse)
    return concatenate(std::array{slice(tensor, step.axis, 0, half, 2), slice(tensor, step.axis, 1, half, 2)},
                       step.axis);
  return alternate(slice(tensor, step.axis, 0, half), slice(tensor, step.axis, half, half), step.axis, context.catalog);
}

Tensor regrouped(const RuleStep& step, const Tensor& tensor, const StepContext& context) {
  const std::vector<Tensor> parts = fused_parts(
      tensor, step.axis, step.parts, size_from(step.from.front(), context.config), context.config, context.label);
  return interleave(parts, step.axis, size_from(step.to.front(), context.config));
}

/// The gradients are the same either way, and so is the optimizer's state.
Tensor with_one_added(const RuleStep& step, const Tensor& tensor, const StepContext& context) {
  if (!tensor.slot.empty()) return tensor;
  context.notes.remark("1 is {} the weights of the rule {}, and the results are rounded to their dtype",
                       step.is_inverse ? "subtracted from" : "added to", context.label);
  return plus_one(tensor, step.is_inverse, context.catalog);
}

/// A weight that is multiplied has gradients that are divided by as much, and so have its moments.
Tensor times_root(const RuleStep& step, const Tensor& tensor, const StepContext& context) {
  static const std::map<std::string, int> powers{
      {"", 1}, {"exp_avg", -1}, {"momentum_buffer", -1}, {"exp_avg_sq", -2}, {"max_exp_avg_sq", -2}};
  if (!powers.contains(tensor.slot))
    throw input_error(
        "has '{}', and reshard does not know how that state changes when its weight is scaled; use --only model",
        tensor.key());
  if (!tensor.slot.empty())
    context.notes.remark(
        "the moments of scaled weights are scaled to match, but the optimizer's steps are not, so those weights will "
        "learn at another rate");
  const int64_t size = size_from(step.count, context.config);
  const double power = std::pow(std::sqrt(static_cast<double>(size)), std::abs(powers.at(tensor.slot)));
  const bool divides = step.is_inverse != (powers.at(tensor.slot) < 0);
  if (tensor.slot.empty())
    context.notes.remark("the weights named '{}' are {} by the square root of {}",
                         replace_all(context.name, "{layer}", "*"), divides ? "divided" : "multiplied", size);
  return multiplied(tensor, static_cast<float>(divides ? 1 / power : power), context.catalog);
}

Tensor changed_alone(const RuleStep& step, const Tensor& tensor, const StepContext& context) {
  if (step.kind == RuleStep::Kind::times_root) return times_root(step, tensor, context);
  if (step.kind == RuleStep::Kind::regroup) return regrouped(step, tensor, context);
  if (step.kind == RuleStep::Kind::add) return with_one_added(step, tensor, context);
  if (step.kind == RuleStep::Kind::permute) return permute_axes(tensor, step.order);
  if (step.kind == RuleStep::Kind::reshape) return reshaped(step, tensor, context);
  if (step.kind == RuleStep::Kind::interleave) return interleaved(step, tensor, context);
  if (step.kind == RuleStep::Kind::pad) return padded(step, tensor, context);
  return (step.is_inverse ? halves_to_pairs : pairs_to_halves)(tensor, size_from(step.count, context.config));
}

std::vector<Tensor> separated(const RuleStep& step, const Tensor& tensor, const StepContext& context) {
  if (step.kind == RuleStep::Kind::split) {
    if (is_counter(tensor)) return {step.parts.size(), tensor};
    return fused_parts(tensor, step.axis, step.parts, size_from(step.count, context.config), context.config,
                       context.label);
  }
  if (is_counter(tensor)) {
    if (context.lengths.contains(step.hole)) return {static_cast<size_t>(context.lengths.at(step.hole)), tensor};
    throw input_error("has no tensor that tells how many tensors '{}' stands for; convert the model too", tensor.name);
  }
  if (step.axis >= tensor.shape.size() || tensor.count() == 0 || tensor.shape[step.axis] > longest_stack)
    throw misfit(tensor, fmt::format("a stack along axis {}", step.axis), context);
  context.lengths[step.hole] = tensor.shape[step.axis];
  std::vector<Tensor> elements;
  for (int64_t i = 0; i < tensor.shape[step.axis]; ++i) elements.push_back(element(tensor, i, step.axis));
  return elements;
}

/// Or the inverse would cut the result elsewhere. Sizes that the config lacks are needed only then.
void check_proportions(const RuleStep& step, const std::vector<Tensor>& parts, const StepContext& context) {
  const std::optional<int64_t> first = find_size(step.parts.front(), context.config);
  for (size_t i = 1; i < parts.size() && first && !step.may_be_uneven; ++i) {
    const std::optional<int64_t> own = find_size(step.parts[i], context.config);
    if (own &&
        checked_multiply(parts[i].shape[step.axis], *first) != checked_multiply(parts.front().shape[step.axis], *own))
      throw misfit(
          parts[i],
          fmt::format("its length and that of '{}' to be in the ratio {} to {}", parts.front().key(), *own, *first),
          context);
  }
}

Tensor joined(const RuleStep& step, std::map<int64_t, Tensor> by_number, const StepContext& context) {
  const int64_t wanted =
      step.kind == RuleStep::Kind::split ? std::ssize(step.parts) : checked_add(by_number.rbegin()->first, 1);
  if (std::ssize(by_number) != wanted)
    throw input_error("the rules fuse {} tensors into '{}', but the source has {} of them", wanted, context.name,
                      by_number.size());
  std::vector<Tensor> parts;
  for (auto& entry : by_number) parts.push_back(std::move(entry.second));
  if (is_counter(parts.front())) {
    const auto differs = [&](const Tensor& part) {
      return part.number(context.catalog) != parts.front().number(context.catalog);
    };
    if (std::ranges::any_of(parts, differs))
      throw input_error("the parts of '{}' differ in '{}'", context.name, parts.front().slot);
    return std::move(parts.front());
  }
  if (step.kind == RuleStep::Kind::stack) return stack_along(parts, step.axis);
  Tensor whole = interleave(parts, step.axis, size_from(step.count, context.config));
  check_proportions(step, parts, context);
  return whole;
}

}  // namespace

RuleStep RuleStep::inverse() const {
  RuleStep other = *this;
  other.is_inverse = !is_inverse;
  std::swap(other.from, other.to);
  for (int64_t i = 0; i < std::ssize(order); ++i) other.order[order[i]] = i;
  return other;
}

Bundle apply_step(const RuleStep& step, Bundle bundle, const StepContext& context) {
  Bundle result;
  std::map<Bundle::key_type, std::map<int64_t, Tensor>> to_join;
  for (auto& [key, tensor] : bundle) {
    Bundle::key_type numbers = key;
    const bool is_for_another = (step.only_for && numbers.at(match_hole) != step.only_for) ||
                                (step.only_to && numbers.at(to_hole) != step.only_to);
    if (is_for_another || (step.hole.empty() && is_counter(tensor))) {
      result[numbers] = std::move(tensor);
    } else if (step.joins()) {
      const int64_t number = numbers.extract(step.hole).mapped();
      to_join[numbers][number] = std::move(tensor);
    } else if (step.separates()) {
      numbers[step.hole] = 0;
      for (Tensor& part : separated(step, tensor, context)) {
        result[numbers] = std::move(part);
        ++numbers[step.hole];
      }
    } else {
      result[numbers] = changed_alone(step, tensor, context);
    }
  }
  for (auto& [numbers, parts] : to_join) result[numbers] = joined(step, std::move(parts), context);
  return result;
}

std::vector<Tensor> fused_parts(const Tensor& tensor, size_t axis, const std::vector<Value>& parts, int64_t groups,
                                const Value& config, const std::string& label) {
  int64_t total = 0;
  for (const Value& part : parts) total = checked_add(total, size_from(part, config));
  const int64_t length = axis < tensor.shape.size() ? tensor.shape[axis] : 1;
  std::vector<Tensor> result;
  int64_t first = 0;
  for (const Value& part : parts) {
    const int64_t scaled = checked_multiply(length / groups, size_from(part, config));
    if (scaled % total != 0 || length % groups != 0 || (groups > 1 && length == 0))
      throw input_error("'{}' has the shape {}, which does not divide into the parts of the rule {}", tensor.key(),
                        to_string(tensor.shape), label);
    std::vector<Tensor> runs;
    for (int64_t group = 0; group < groups; ++group)
      runs.push_back(slice(tensor, axis, group * (length / groups) + first, scaled / total));
    result.push_back(concatenate(runs, axis));
    first += scaled / total;
  }
  return result;
}

}  // namespace reshard
