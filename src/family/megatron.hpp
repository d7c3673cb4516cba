/// Megatron's GPT: its `args`, and its vocabulary, which is padded to a multiple of `make_vocab_size_divisible_by`
/// times the tensor-parallel size.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::family {

inline constexpr const char* megatron_embedding = "embedding.word_embeddings.weight";
inline constexpr const char* megatron_output = "output_layer.weight";
/// Its hybrid model has this last norm, and this list of layers for the first multi-token prediction.
inline constexpr const char* megatron_hybrid_norm = "decoder.final_norm.weight";
inline constexpr const char* megatron_hybrid_mtp = "mtp.layers.0.mtp_model_layer";
/// Megatron-Bridge's vision tower of Megatron's layers has the first, and the one of transformers' modules the second.
inline constexpr const char* megatron_tower = "vision_model.merger.patch_norm.weight";
inline constexpr const char* megatron_plain_tower = "visual.merger.ln_q.weight";

/// The config that a checkpoint's `args` stand for. If one is `given`, it is that, and throws if they contradict it.
/// None if it `is_lenient` and transformers has no such model.
[[nodiscard]] Value config_for_job(const Checkpoint& checkpoint, Value given, bool is_lenient, Notes& notes);
/// Cuts the vocabulary's padding, and makes a config.json from the `args` if there is none.
void from_megatron(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient);
/// Returns the `args` that the config stands for, or None for a checkpoint that has Megatron's names and `args`.
[[nodiscard]] Value to_megatron(Checkpoint& checkpoint, bool has_names, Catalog& catalog, const AreEqual& are_equal);

/// Those of the embedding, padding included.
[[nodiscard]] int64_t vocabulary_rows(const Checkpoint& checkpoint);
/// The size without padding, if `args` have one that explains the rows.
[[nodiscard]] std::optional<int64_t> true_vocabulary(const Value& args, int64_t rows);
/// Cuts the padded tensors and their optimizer state, or extends them with zeros as Megatron's own loader does.
void set_vocabulary_rows(Checkpoint& checkpoint, int64_t rows, Catalog& catalog);

}  // namespace reshard::family
