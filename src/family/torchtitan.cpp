#include "family/torchtitan.hpp"

#include <cstring>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "family/config.hpp"
#include "family/rule_sets.hpp"
#include "family/translation.hpp"
#include "transform/computed.hpp"
#include "transform/naming.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::family {
namespace {

Rules release_rules(const Value& config) {
  return rules_for(Family::of(config).completed(config), {"torchtitan-releases"});
}

bool is_router_bias(const std::string& name) {
  return name.ends_with(".expert_bias") || name.ends_with(".expert_bias_E");
}

Tensor bias_of_zeros(const Tensor& place, Catalog& catalog) {
  const RecordId zero = catalog.add_bytes(std::string(item_bytes(place.dtype), '\0'));
  return Tensor::of(place.name, {zero, place.dtype, {}, 0, place.shape, Dims(place.shape.size(), 0)});
}

template <class Bits>
void clear_signs(std::span<const char* const> operands, char* into, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const auto bits = static_cast<Bits>(load<Bits>(operands[0] + i * sizeof(Bits)) << 1);
    std::memcpy(into + i * sizeof(Bits), &bits, sizeof(Bits));
  }
}

/// A zero may have either sign.
bool is_zero(Tensor bias, Catalog& catalog, const DialectOptions& options) {
  if (!bias.pieces.empty()) bias.dtype = bias.pieces.front().stored;
  if (const int64_t bytes = item_bytes(bias.dtype); is_castable(bias.dtype) && bytes <= 4)
    bias = computed({&bias, 1}, bias.dtype, bytes == 4 ? clear_signs<uint32_t> : clear_signs<uint16_t>, catalog);
  return options.are_equal(bias, bias_of_zeros(bias, catalog));
}

/// torchtitan balances the load of every mixture of experts by such a bias, which takes part in the choice of experts.
void drop_router_biases(Checkpoint& checkpoint, const Family& family, Catalog& catalog, const DialectOptions& options) {
  std::vector<std::string> names;
  bool are_zeros = true;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (!is_router_bias(tensor.name)) continue;
    names.push_back(tensor.name);
    if (!options.are_equal || is_zero(tensor, catalog, options)) continue;
    if (!options.is_lenient)
      throw input_error(
          "has '{}', which is not zero and takes part in the choice of experts, but {} has no such bias; --exclude "
          "'*expert_bias*' leaves it out, which changes what the model computes",
          tensor.name, family.data.at("class").as_text());
    are_zeros = false;
  }
  if (names.empty()) return;
  change_names(checkpoint,
               [](const std::string& name) { return is_router_bias(name) ? std::nullopt : std::optional(name); });
  if (!options.are_equal)
    return checkpoint.notes.unchecked("{} must be zero, since the model has no such bias", list_some(names, 1));
  checkpoint.notes.dropped("{}, which {} {}", list_some(names, 1), names.size() == 1 ? "is" : "are",
                           are_zeros ? "zero" : "not zero, so the model will choose other experts");
}

}  // namespace

bool has_names_of_torchtitan(const Checkpoint& checkpoint) {
  return has_tensor(checkpoint, "layers.0.attention.wo.weight") ||
         has_tensor(checkpoint, "layers.0.attention.wq.weight");
}

void from_torchtitan(Checkpoint& checkpoint, Catalog& catalog, const DialectOptions& options) {
  const Value config = config_of(checkpoint, catalog);
  const Family family = Family::of(config);
  if (family.in(Dialect::torchtitan).get("has_router_bias") != true)
    drop_router_biases(checkpoint, family, catalog, options);
  translate(checkpoint, release_rules(config), Direction::forward, catalog);
  to_hub(checkpoint, family, Dialect::torchtitan, config, catalog);
}

void to_release_of(Checkpoint& checkpoint, const Checkpoint& like, const Value& config, Catalog& catalog) {
  const Rules rules = release_rules(config);
  translate(checkpoint, rules, Direction::forward, catalog);

  // 0.3 saves queries, keys and values apart, but their moments fused.
  Checkpoint optimizer;
  std::swap(optimizer.main().optimizers, checkpoint.main().optimizers);
  std::vector<std::string> names;
  for (const Tensor& tensor : like.main().tensors) names.push_back(tensor.name);
  translate(checkpoint, rules.matching(names), Direction::backward, catalog);
  names.clear();
  for (const ParameterGroup& group : like.main().optimizer().groups)
    names.insert(names.end(), group.parameters.begin(), group.parameters.end());
  translate(optimizer, rules.matching(names), Direction::backward, catalog);
  std::swap(optimizer.main().optimizers, checkpoint.main().optimizers);

  for (const Tensor& place : like.main().tensors) {
    if ((!is_router_bias(place.name) && place.name != "freqs_cis") || has_tensor(checkpoint, place.name)) continue;
    checkpoint.main().tensors.push_back(is_router_bias(place.name) ? bias_of_zeros(place, catalog) : place);
    if (is_router_bias(place.name))
      checkpoint.notes.remark("the routers' expert_bias starts at zero, since the source has none");
  }
}

}  // namespace reshard::family
