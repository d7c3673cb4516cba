/// What Megatron calls a tensor, and where it stands among the modules.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "family/megatron.hpp"
#include "formats/megatron/args.hpp"
#include "transform/rules/rules.hpp"

namespace reshard::megatron {

inline constexpr const char* embedding_name = family::megatron_embedding;
inline constexpr const char* output_name = family::megatron_output;
inline constexpr std::string_view layers_prefix = "decoder.layers.";

/// `[<stack>.[mlp.experts.local_experts.<expert>.]]<rest>`
struct Name {
  enum class Stack : std::uint8_t {
    decoder,    ///< `decoder.layers.<layer>`
    mtp,        ///< `mtp.layers.<layer>`, of multi-token prediction.
    inner_mtp,  ///< `mtp.layers.<layer>.mtp_model_layer`, the transformer layer inside one of those.
  };

  /// It also takes the form of grouped experts, `mlp.experts.linear_fc1.weight<expert>`, the older `inner_mtp`, and
  /// Mamba's `conv1d_weight`.
  [[nodiscard]] static Name parse(const std::string& text);
  [[nodiscard]] std::string text(bool is_grouped = false) const;
  [[nodiscard]] bool is_of_decoder() const { return layer && stack == Stack::decoder; }
  [[nodiscard]] bool is_of_mtp() const { return stack != Stack::decoder; }

  std::optional<int64_t> layer;
  std::optional<int64_t> expert;
  std::string rest;
  Stack stack = Stack::decoder;
  std::optional<int64_t> block;  ///< In a hybrid model, `inner_mtp` is a list of layers, `layers.<block>`.
};

/// As the keys of torch_dist have a GPT's `inner_mtp`, and as the modules had it up to 0.16.
[[nodiscard]] std::string with_older_mtp(const std::string& name);
/// The stage with multi-token prediction has a copy of each such tensor.
[[nodiscard]] inline bool is_of_embedding(std::string_view name) { return name.starts_with("embedding."); }

/// Takes `<prefix><number>.` from the front.
[[nodiscard]] std::optional<int64_t> take_number(std::string& text, std::string_view prefix);

/// Gives the embedding its second name, unless the model has an output layer of its own.
void add_tied_output(Checkpoint& checkpoint, const Args& args);
/// FP8's scales are kept under such keys. Without FP8 they hold nothing, but must be there.
[[nodiscard]] bool is_extra_state(std::string_view key);
[[nodiscard]] bool is_parameter(const std::string& name);

/// A key of either set of norm names, under the local one.
[[nodiscard]] std::string with_local_norms(const std::string& key);

/// The split rules of one model, and the form that its job gives to names.
class Scheme {
 public:
  /// `model` may be the slices of some ranks.
  Scheme(const Args& args, const std::vector<const Tensor*>& model, const Value& own_rules);

  [[nodiscard]] const Rules& rules() const { return rules_; }
  /// With a norm as a part of the linear layer after it, if the job has it so.
  [[nodiscard]] Name in_job(const Name& name) const;
  /// The same for the keys of torch_dist.
  [[nodiscard]] Name in_dist(const Name& name) const;
  [[nodiscard]] bool is_grouped() const { return is_grouped_; }
  [[nodiscard]] bool has_tower() const { return rules_.config().at("tower").as_bool(); }
  /// How many modules one of `tower_stacks` has.
  [[nodiscard]] int64_t length_of(std::string_view stack) const;

  /// The positions in `names`, as the modules of Megatron's GPT would list them: by the `order` of the built-in
  /// rules. Nothing if those do not know a name.
  [[nodiscard]] std::optional<std::vector<size_t>> module_order(const std::vector<std::string>& names) const;

 private:
  Rules rules_;
  size_t own_count_ = 0;
  std::set<std::string> expert_layers_;
  std::map<std::string_view, int64_t> stack_lengths_;
  bool has_fused_norms_;
  bool is_latent_;
  bool is_grouped_;
};

}  // namespace reshard::megatron
