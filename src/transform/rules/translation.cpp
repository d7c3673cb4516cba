#include "transform/rules/translation.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "transform/naming.hpp"
#include "transform/reshape.hpp"
#include "transform/rules/placement.hpp"

namespace reshard {
namespace {

/// What one tensor gives to one tensor of the result. Several with one name are joined, in the order of `place`.
struct Share {
  std::string name;
  size_t place = 0;
  size_t of = 1;  ///< How many the result needs.
  size_t axis = 0;
  std::function<Tensor(const Tensor&)> take;
  int64_t groups = 1;
};

class Translator {
 public:
  Translator(const Rules& rules, Direction direction, const Catalog& catalog)
      : rules_(rules), direction_(direction), catalog_(catalog) {}

  /// Nothing if no rule applies.
  [[nodiscard]] std::optional<std::vector<Share>> shares_of(const std::string& name) const {
    return direction_ == Direction::forward ? forward(name) : backward(name);
  }

  void apply(std::vector<Tensor>& tensors) const {
    std::vector<Tensor> result;
    std::map<std::pair<std::string, std::string>, size_t> positions;
    std::vector<std::pair<Share, std::map<size_t, Tensor>>> gathered;
    for (const Tensor& tensor : tensors) {
      for (const Share& share : shares_of(tensor.name).value_or(std::vector<Share>{{tensor.name}})) {
        const auto [position, is_new] = positions.try_emplace({share.name, tensor.slot}, gathered.size());
        if (is_new) gathered.emplace_back(share, std::map<size_t, Tensor>());
        const bool is_scalar = !tensor.slot.empty() && tensor.shape.empty();
        if (!gathered[position->second]
                 .second.emplace(share.place, share.take && !is_scalar ? share.take(tensor) : tensor)
                 .second) {
          throw input_error("the rules give two tensors the name '{}'; give each of their rules a 'join' to fuse them",
                            share.name);
        }
      }
    }
    for (auto& [share, parts] : gathered) result.emplace_back(join_parts(share, parts)).name = share.name;
    // A tie lasts if both names still have the same pieces.
    for (Tensor& tensor : result) {
      if (std::exchange(tensor.tied_to, "").empty()) continue;
      const auto first = std::ranges::find(result, tensor.pieces, &Tensor::pieces);
      if (&*first != &tensor) tensor.tied_to = first->name;
    }
    tensors = std::move(result);
  }

 private:
  [[nodiscard]] Tensor join_parts(const Share& share, std::map<size_t, Tensor>& by_place) const {
    if (by_place.size() != share.of)
      throw input_error("the rules fuse {} tensors into '{}', but the source has {} of them", share.of, share.name,
                        by_place.size());
    std::vector<Tensor> parts;
    for (auto& entry : by_place) parts.push_back(std::move(entry.second));
    if (parts.size() > 1 && !parts.front().shape.empty()) return interleave(parts, share.axis, share.groups);
    const auto differs = [&](const Tensor& part) { return part.number(catalog_) != parts.front().number(catalog_); };
    if (parts.size() > 1 && std::ranges::any_of(parts, differs))
      throw input_error("the parts of '{}' differ in '{}'", share.name, parts.front().slot);
    return std::move(parts.front());
  }

  /// The rules that fuse their tensors with this one's, in order.
  [[nodiscard]] std::vector<const Rule*> fused_with(const Rule& rule) const {
    std::vector<const Rule*> fused;
    for (const Rule& other : rules_.all()) {
      if (&other == &rule || (!rule.join.is_none() && other.join == rule.join && other.to == rule.to))
        fused.push_back(&other);
    }
    return fused;
  }

  [[nodiscard]] std::optional<std::vector<Share>> forward(const std::string& name) const {
    const Rule* rule = rules_.translating(name);
    if (rule == nullptr) return std::nullopt;
    const std::vector<const Rule*> fused = fused_with(*rule);
    std::vector<Share> shares;
    for (size_t i = 0; i < rule->to.size() && !rule->drop; ++i) {
      const auto take = [=, this](const Tensor& tensor) {
        Tensor part = rule->to.size() > 1 ? rules_.parts_of(tensor, *rule)[i] : tensor;
        if (!rule->rotary.is_none()) part = pairs_to_halves(part, rules_.size(rule->rotary));
        return rule->transpose ? transpose(part) : part;
      };
      const auto place = static_cast<size_t>(std::ranges::find(fused, rule) - fused.begin());
      shares.push_back({translated(name, rule->match, rule->to[i]).value(), place, fused.size(),
                        rule->join.is_none() ? 0 : static_cast<size_t>(rule->join.as_integer()), take});
    }
    return shares;
  }

  [[nodiscard]] std::optional<std::vector<Share>> backward(const std::string& name) const {
    for (const Rule& found : rules_.all()) {
      const auto to = std::ranges::find_if(
          found.to, [&](const std::string& pattern) { return translated(name, pattern, pattern).has_value(); });
      if (to == found.to.end()) continue;
      std::vector<Share> shares;
      const std::vector<const Rule*> fused = fused_with(found);
      for (const Rule* rule : fused) {
        const auto take = [this, rule, index = std::ssize(shares), count = std::ssize(fused)](const Tensor& tensor) {
          const Rule equal_parts{
              .label = rule->label, .split = rule->join, .parts = std::vector<Value>(count > 1 ? count : 0, 1)};
          Tensor part = rules_.parts_of(tensor, equal_parts)[index];
          if (rule->transpose) part = transpose(part);
          return rule->rotary.is_none() ? part : halves_to_pairs(part, rules_.size(rule->rotary));
        };
        shares.push_back({translated(name, *to, rule->match).value(), static_cast<size_t>(to - found.to.begin()),
                          rule->to.size(), rule->axis(), take, rule->groups.is_none() ? 1 : rules_.size(rule->groups)});
      }
      return shares;
    }
    return std::nullopt;
  }

  const Rules& rules_;
  Direction direction_;
  const Catalog& catalog_;
};

}  // namespace

void translate(Checkpoint& checkpoint, const Rules& rules, Direction direction, const Catalog& catalog) {
  const Translator translator(rules, direction, catalog);
  const std::vector<std::string> names = all_names(checkpoint);
  if (std::ranges::none_of(names, [&](const std::string& name) { return translator.shares_of(name).has_value(); }))
    return;
  check_state_follows_parameters(checkpoint);
  std::vector<std::string> dropped;
  for (const std::string& name : names) {
    const auto shares = translator.shares_of(name);
    if (shares && shares->empty()) dropped.push_back(name);
  }
  if (!dropped.empty()) checkpoint.notes.dropped("{}, as the rules say", list_some(dropped));
  translator.apply(checkpoint.main().tensors);
  translator.apply(checkpoint.main().optimizer().tensors);
  std::map<std::string, const ParameterGroup*> group_of;
  for (ParameterGroup& group : checkpoint.main().optimizer().groups) {
    for (const std::string& name : std::exchange(group.parameters, {})) {
      for (const Share& share : translator.shares_of(name).value_or(std::vector<Share>{{name}})) {
        const auto [known, is_new] = group_of.emplace(share.name, &group);
        if (known->second != &group)
          throw input_error("the parts of '{}' are in different optimizer groups; use --only model", share.name);
        if (is_new) group.parameters.push_back(share.name);
      }
    }
    group.options = group.options.without({"param_names"});
  }
  if (!checkpoint.main().optimizer().other_slots.empty())
    throw input_error("has optimizer state that is no tensor, to which rules do not apply; use --only model");
  checkpoint.main().extras = checkpoint.main().extras.shallow_copy();
  checkpoint.main().extras.set_attributes({});
  checkpoint.main().working_copies.clear();
}

}  // namespace reshard
