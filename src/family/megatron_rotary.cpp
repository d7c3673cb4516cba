#include "codec/json.hpp"
#include "family/config.hpp"
#include "family/family.hpp"
#include "family/megatron_facts.hpp"

namespace reshard::family {
namespace {

/// Latent attention has settings of its own. For other models, Megatron-Bridge puts `yarn_` in front of all.
Value yarn_of_args(const Value& args, bool is_latent) {
  const auto setting = [&](const std::string& key, const Value& otherwise) {
    const Value value = args.get(!is_latent && args.has("yarn_" + key) ? "yarn_" + key : key);
    return value.is_none() ? otherwise : value;
  };
  const Yarn yarn{setting("rotary_scaling_factor", 1).as_number(),
                  setting("original_max_position_embeddings", 4096),
                  setting("beta_fast", 32).as_number(),
                  setting("beta_slow", 1).as_number(),
                  setting("mscale", 1).as_number(),
                  setting("mscale_all_dim", 0).as_number(),
                  setting("correction_range_round_to_int", true) == true};
  const bool is_plain = is_latent && args.get("rope_type") == "rope";
  const bool has_own_scale =
      is_plain ? yarn.mscale_all_dim != 0 : (yarn.mscale_all_dim == 0 && yarn.mscale != 1) || yarn.mscale == 0;
  if (yarn.factor != 1 && has_own_scale)
    throw input_error(
        "has the settings 'mscale: {}' and 'mscale_all_dim: {}', with which transformers scales its attention "
        "differently; --to safetensors keeps Megatron's names",
        yarn.mscale, yarn.mscale_all_dim);
  return is_plain ? Value() : yarn.as_scaling();
}

Value args_of_yarn(const Value& scaling, bool is_latent) {
  Value args = Value::dict({{is_latent ? "rope_type" : "position_embedding_type", "yarn"},
                            {"rotary_scaling_factor", scaling.at("factor")},
                            {"mscale", scaling.has("mscale") ? scaling.at("mscale") : 1.0},
                            {"mscale_all_dim", scaling.has("mscale_all_dim") ? scaling.at("mscale_all_dim") : 0.0}});
  for (const char* key : {"original_max_position_embeddings", "beta_fast", "beta_slow"})
    args.set(fmt::format("{}{}", is_latent ? "" : "yarn_", key), scaling.at(key));
  if (!is_latent) args.set("yarn_correction_range_round_to_int", !scaling.has("truncate"));
  return args;
}

}  // namespace

Value rope_scaling_of_args(const Value& args) {
  const bool is_latent = is_set(args.get("multi_latent_attention"));
  if (is_latent || args.get("position_embedding_type") == "yarn") return yarn_of_args(args, is_latent);
  const Value factor = args.get("rope_scaling_factor");
  if (is_set(args.get("use_rope_scaling"))) return llama3_scaling(factor.is_none() ? 8 : factor.as_number());
  // A model with two bases divides the frequencies of its full attention by that factor.
  const bool has_two_bases = args.get("rotary_base").is_sequence();
  const Value linear = has_two_bases ? factor : args.get("rotary_seq_len_interpolation_factor");
  if (linear.is_none() || (has_two_bases && linear.as_number() == 1)) return {};
  return Value::dict({{"rope_type", "linear"}, {"factor", linear.as_number()}});
}

Value rotary_args(const Value& scaling, bool is_latent) {
  if (scaling.is_none())
    return is_latent ? Value::dict({{"rope_type", "rope"}, {"rotary_scaling_factor", 1.0}}) : Value::dict();
  const Value& factor = scaling.at("factor");
  if (scaling.has("beta_fast") && scaling.get("mscale") != 0.0 && !(is_latent && scaling.has("truncate")))
    return args_of_yarn(scaling, is_latent);
  if (!is_latent && scaling == llama3_scaling(factor.as_number()))
    return Value::dict({{"use_rope_scaling", true}, {"rope_scaling_factor", factor}});
  if (!is_latent && scaling.at("rope_type") == "linear")
    return Value::dict({{"rotary_seq_len_interpolation_factor", factor}});
  throw input_error("its config has the rotary scaling {}, which Megatron's GPT lacks",
                    to_json(scaling, JsonStyle::compact));
}

}  // namespace reshard::family
