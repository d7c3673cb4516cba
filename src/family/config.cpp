#include "family/config.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/family.hpp"
#include "pytorch/side_files.hpp"

namespace reshard::family {
namespace {

Value rope_scaling_of(const Value& config) {
  const Value given = config.get(config.get("rope_scaling").is_dict() ? "rope_scaling" : "rope_parameters");
  const Value type = given.get(given.has("rope_type") ? "rope_type" : "type");
  if (type.is_none() || type == "default") return {};
  Value scaling =
      Value::dict({{"rope_type", type}, {"factor", given.has("factor") ? given.at("factor").as_number() : 1}});
  if (type != "llama3") return scaling;
  for (const char* key : {"low_freq_factor", "high_freq_factor"}) scaling.set(key, given.at(key).as_number());
  scaling.set("original_max_position_embeddings", given.at("original_max_position_embeddings"));
  return scaling;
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

std::optional<bool> has_language_head(const Value& config) {
  const Value classes = config.get("architectures");
  if (!classes.is_sequence() || classes.empty() || !classes.item(0).is_text()) return std::nullopt;
  return matches_glob("*@(ForCausalLM|LMHeadModel|ForConditionalGeneration)", classes.item(0).as_text());
}

Value normalised_config(const Value& config) {
  const Family family = Family::of(config);
  Value all = family.completed(config);
  if (all.get("num_key_value_heads").is_none()) all.set("num_key_value_heads", all.get("num_attention_heads"));
  for (const Value& place : {family.data.at("defaults"), config, config.get("rope_parameters")}) {
    if (place.get("rope_theta").is_number()) all.set("rope_theta", place.at("rope_theta").as_number());
  }
  all.set("rope_scaling", rope_scaling_of(config));
  return all;
}

Value llama3_scaling(double factor) {
  return Value::dict({{"rope_type", "llama3"},
                      {"factor", factor},
                      {"low_freq_factor", 1.0},
                      {"high_freq_factor", 4.0},
                      {"original_max_position_embeddings", 8192}});
}

}  // namespace reshard::family
