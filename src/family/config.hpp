/// A model's `config.json`.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::family {

inline constexpr std::string_view config_name = "config.json";

/// None if the checkpoint has no config.
[[nodiscard]] Value config_of(const Checkpoint& checkpoint, const Catalog& catalog);
/// Throws a usage error if there is none, which `format` needs.
[[nodiscard]] Value needed_config(const Checkpoint& checkpoint, const Catalog& catalog, std::string_view format);
/// The config.json that lies in the source, or None.
[[nodiscard]] Value config_in(Source& source);
void set_config(Checkpoint& checkpoint, const Value& config, Catalog& catalog);

/// Does nothing if there is no config.
void edit_config(Checkpoint& checkpoint, Catalog& catalog, const std::function<Value(const Value&)>& edit);

/// Whether transformers stores this module's weight as [in, out], as GPT-2 does.
[[nodiscard]] bool is_transposed_layer(const Value& config, const std::string& module);

/// Whether the config names a class with a language-model head; nothing if it names no class.
[[nodiscard]] std::optional<bool> has_language_head(const Value& config);

/// The completed config in one spelling, whether transformers 4 or 5 wrote it. It has `num_key_value_heads` and
/// `rope_theta`, and its `rope_scaling` is None, or a dict of `rope_type` and its numbers.
[[nodiscard]] Value normalised_config(const Value& nested);
[[nodiscard]] Value llama3_scaling(double factor);
/// Each is `partial` or "full_attention".
[[nodiscard]] Value layer_types(int64_t layers, const std::function<bool(int64_t)>& is_partial,
                                const char* partial = "sliding_attention");

struct Yarn {
  double factor;
  Value original_positions;
  double beta_fast;
  double beta_slow;
  double mscale;
  double mscale_all_dim;
  bool truncates;

  /// None if it changes nothing.
  [[nodiscard]] Value as_scaling() const;
};

}  // namespace reshard::family
