#include "family/config.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/family.hpp"
#include "pytorch/side_files.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {
namespace {

/// Models whose layers differ have those of each kind under its name.
Value rope_parameters_of(const Value& config, const char* kind = "full_attention") {
  const Value given = config.get("rope_parameters");
  return given.has(kind) ? given.at(kind) : given;
}

Value rope_scaling_of(const Value& config) {
  const Value given = config.get("rope_scaling").is_dict() ? config.at("rope_scaling") : rope_parameters_of(config);
  const Value type = given.get(given.has("rope_type") ? "rope_type" : "type");
  if (type.is_none() || type == "default" || type == "mrope") return {};
  const auto number = [&](const char* key, double otherwise) {
    return given.get(key).is_none() ? otherwise : given.at(key).as_number();
  };
  if (type == "yarn" && given.get("attention_factor").is_none()) {
    const double all_dim = number("mscale_all_dim", 0);
    const Value original = given.get("original_max_position_embeddings");
    return Yarn{number("factor", 1),
                original.is_none() ? config.get("max_position_embeddings") : original,
                number("beta_fast", 32),
                number("beta_slow", 1),
                all_dim == 0 ? 1 : number("mscale", 0),
                all_dim,
                given.get("truncate") != false}
        .as_scaling();
  }
  Value scaling = Value::dict({{"rope_type", type}, {"factor", number("factor", 1)}});
  if (type == "yarn") scaling.set("attention_factor", given.at("attention_factor"));
  if (type != "llama3") return scaling;
  for (const char* key : {"low_freq_factor", "high_freq_factor"}) scaling.set(key, given.at(key).as_number());
  scaling.set("original_max_position_embeddings", given.at("original_max_position_embeddings"));
  return scaling;
}

/// How many groups of experts there are and how many a token may use, or None if that is no limit.
Value group_limit_of(const Value& config) {
  const bool is_limited = config.get("topk_group").is_integer() && config.get("topk_group") != config.get("n_group") &&
                          config.get("topk_method") != "greedy";
  return is_limited ? Value::list({config.get("n_group"), config.at("topk_group")}) : Value();
}

/// Every so many layers see all tokens, and the others have a window or linear attention.
Value layer_types_of(const Value& config) {
  const std::optional<int64_t> period = find_size("sliding_window_pattern|full_attention_interval", config);
  if (config.get("layer_types").is_sequence() || !period) return config.get("layer_types");
  return layer_types(
      find_size("num_hidden_layers", config).value_or(0), [&](int64_t layer) { return (layer + 1) % *period != 0; },
      config.has("sliding_window_pattern") ? "sliding_attention" : "linear_attention");
}

/// A hybrid model's layers, as the letters of Megatron's pattern.
Value layer_pattern_of(const Value& config) {
  const Value types = config.get("layers_block_type");
  if (!types.is_sequence()) return config.get("hybrid_override_pattern");
  const Value letters = Value::dict({{"linear_attention", "M"},
                                     {"mamba", "M"},
                                     {"full_attention", "*"},
                                     {"attention", "*"},
                                     {"mlp", "-"},
                                     {"moe", "E"}});
  std::string pattern;
  for (const Value& type : types.items()) pattern += letters.has(type) ? letters.at(type).as_text() : "?";
  return pattern;
}

}  // namespace

Value config_of(const Checkpoint& checkpoint, const Catalog& catalog) {
  const std::optional<std::string_view> text = checkpoint.side_text(config_name, catalog);
  if (!text) return {};
  try {
    return parse_python_json(*text).without({});
  } catch (const Error& error) {
    throw input_error("{}: {}", config_name, error.problem());
  }
}

Value needed_config(const Checkpoint& checkpoint, const Catalog& catalog, std::string_view format) {
  Value config = config_of(checkpoint, catalog);
  if (!config.is_none()) return config;
  throw usage_error("--to {} needs the model's {}, which the source lacks; give that file or its folder with --config",
                    format, config_name);
}

Value config_in(Source& source) {
  const SourceFile* file = source.find(std::string(config_name));
  if (file == nullptr || file->size > 16 * mib) return {};
  return source
      .probe({file}, [](const SourceFile&, const Window& bytes) { return parse_python_json(bytes.read_all()); })
      .front();
}

void set_config(Checkpoint& checkpoint, const Value& config, Catalog& catalog) {
  set_side_text(checkpoint, catalog, std::string(config_name), to_json(config) + "\n");
}

void edit_config(Checkpoint& checkpoint, Catalog& catalog, const std::function<Value(const Value&)>& edit) {
  if (const std::optional<std::string_view> text = checkpoint.side_text(config_name, catalog))
    set_side_text(checkpoint, catalog, std::string(config_name), edit_python_json(*text, edit));
}

bool is_transposed_layer(const Value& config, const std::string& module) {
  static const Value usual = Family::of({}).data.at("usual_names");
  const auto has_them = [](const Value& type) {
    return type.is_text() && matches_glob(usual.at("types_with_transposed_layers").as_text(), type.as_text());
  };
  const bool is_of_decoder = module.starts_with("decoder.") && has_them(config.get("decoder").get(type_key));
  return (has_them(config.get(type_key)) || is_of_decoder) &&
         matches_glob(usual.at("transposed_layers").as_text(), module);
}

std::optional<bool> has_language_head(const Value& config) {
  const Value classes = config.get("architectures");
  if (!classes.is_sequence() || classes.empty() || !classes.item(0).is_text()) return std::nullopt;
  return matches_glob("*@(ForCausalLM|LMHeadModel|ForConditionalGeneration)", classes.item(0).as_text());
}

Value normalised_config(const Value& nested) {
  const Family family = Family::of(nested);
  const Value config = flat_config(nested);
  Value all = family.completed(config);
  if (all.get("num_key_value_heads").is_none()) all.set("num_key_value_heads", all.get("num_attention_heads"));
  for (const Value& place : {family.data.at("defaults"), config, rope_parameters_of(config)}) {
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      if (place.get(key).is_number()) all.set(key, place.at(key).as_number());
    }
  }
  if (config.get("rope_parameters").has("sliding_attention"))
    all.set("rope_local_base_freq", rope_parameters_of(config, "sliding_attention").get("rope_theta"));
  const bool says_nothing = !config.has("rope_scaling") && !config.has("rope_parameters");
  for (const Value& place : {config.get("rope_scaling"), rope_parameters_of(config)}) {
    if (place.has("mrope_section")) all.set("mrope_section", place.at("mrope_section"));
  }
  all.set("layer_pattern", layer_pattern_of(all));
  all.set("rope_scaling", rope_scaling_of(says_nothing ? all : config));
  all.set("n_group and topk_group", group_limit_of(all));
  all.set("layer_types", layer_types_of(all));
  return all;
}

Value Yarn::as_scaling() const {
  if (factor == 1) return {};
  Value scaling = Value::dict({{"rope_type", "yarn"},
                               {"factor", factor},
                               {"original_max_position_embeddings", original_positions},
                               {"beta_fast", beta_fast},
                               {"beta_slow", beta_slow}});
  if (mscale_all_dim != 0) {
    scaling.set("mscale", mscale);
    scaling.set("mscale_all_dim", mscale_all_dim);
  }
  if (!truncates) scaling.set("truncate", false);
  return scaling;
}

Value layer_types(int64_t layers, const std::function<bool(int64_t)>& is_partial, const char* partial) {
  constexpr int64_t most_layers = 1 << 16;
  Value types = Value::list();
  for (int64_t layer = 0; layer < std::min(layers, most_layers); ++layer)
    types.push_back(is_partial(layer) ? partial : "full_attention");
  return types;
}

Value llama3_scaling(double factor) {
  return Value::dict({{"rope_type", "llama3"},
                      {"factor", factor},
                      {"low_freq_factor", 1.0},
                      {"high_freq_factor", 4.0},
                      {"original_max_position_embeddings", 8192}});
}

}  // namespace reshard::family
