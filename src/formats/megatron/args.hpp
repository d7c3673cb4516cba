/// A job's `args`, and the grid of ranks that they describe.
#pragma once

#include <optional>
#include <vector>

#include "model/checkpoint.hpp"

namespace reshard::megatron {

inline constexpr const char* tp_key = "tensor_model_parallel_size";
inline constexpr const char* pp_key = "pipeline_model_parallel_size";
inline constexpr const char* ep_key = "expert_model_parallel_size";
inline constexpr const char* etp_key = "expert_tensor_parallel_size";
inline constexpr const char* vpp_key = "virtual_pipeline_model_parallel_size";
inline constexpr const char* first_stage_key = "decoder_first_pipeline_num_layers";
inline constexpr const char* last_stage_key = "decoder_last_pipeline_num_layers";
/// A letter for each layer of a hybrid model, `|` after each chunk, and `/` before each multi-token prediction.
inline constexpr const char* pattern_key = "hybrid_layer_pattern";
inline constexpr const char* untie_key = "untie_embeddings_and_output_weights";

/// Copies share the attributes.
struct Args {
  Value all = Value::dict();

  /// Empty unless the checkpoint was Megatron's.
  [[nodiscard]] static Args of(const Checkpoint& checkpoint);

  [[nodiscard]] Value get(const char* key) const { return all.get(key); }
  [[nodiscard]] bool is_set(const char* key) const { return get(key) == true; }
  /// Throws unless it is a positive number, or absent and `otherwise` is given.
  [[nodiscard]] int64_t count(const char* key, std::optional<int64_t> otherwise = std::nullopt) const;
  [[nodiscard]] int64_t query_groups() const;
  /// Whether each layer is one of Mamba, attention, an MLP or experts.
  [[nodiscard]] bool is_hybrid() const {
    return is_set("is_hybrid_model") || get(pattern_key).is_text() || get("hybrid_override_pattern").is_text();
  }
  /// Whether norms are part of the linear layer after them, as in Transformer Engine.
  [[nodiscard]] bool has_fused_norms() const { return get("transformer_impl") != "local"; }
  /// Local layers ignore the setting from 0.17 on, which also brought `mtp_use_repeated_layer`.
  [[nodiscard]] bool has_grouped_experts() const {
    return is_set("moe_grouped_gemm") && (has_fused_norms() || !all.has("mtp_use_repeated_layer"));
  }
};

struct Rank {
  int tp = 0;
  int stage = 0;
  int ep = 0;
};

struct Grid {
  /// Throws if a size is out of all reason.
  explicit Grid(const Args& args);

  [[nodiscard]] int size() const { return tp * pp * ep; }
  [[nodiscard]] int index_of(Rank rank) const { return (rank.stage * tp + rank.tp) * ep + rank.ep; }
  [[nodiscard]] Rank rank_at(int index) const { return {index / ep % tp, index / ep / tp, index % ep}; }
  [[nodiscard]] std::string folder_of(Rank rank) const;
  bool operator==(const Grid&) const = default;

  int tp;
  int pp;
  int ep;
  int etp;  ///< The tensor-parallel size of the experts.
};

/// The number of layers in chunk 0 of each stage, then in chunk 1 of each, and so on. Nothing if they do not divide.
[[nodiscard]] std::optional<std::vector<int64_t>> layers_by_chunk(const Args& args);
/// Which of those has the multi-token prediction, if a custom layout says so.
[[nodiscard]] std::optional<size_t> chunk_of_mtp(const Args& args);

}  // namespace reshard::megatron
