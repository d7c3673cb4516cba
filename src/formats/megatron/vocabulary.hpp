/// Megatron pads the vocabulary to a multiple of `make_vocab_size_divisible_by` times the tensor-parallel size.
#pragma once

#include "formats/megatron/args.hpp"

namespace reshard::megatron {

/// Those of the embedding, padding included.
[[nodiscard]] int64_t vocabulary_rows(const Checkpoint& checkpoint);

/// The size without padding, if `args` have one that explains the rows.
[[nodiscard]] std::optional<int64_t> true_vocabulary(const Args& args, int64_t rows);

/// The rows that a job of the tensor-parallel size `tp` will have, where the job of `args` had `rows`.
[[nodiscard]] int64_t padded_vocabulary(const Args& args, int64_t rows, std::optional<int64_t> vocabulary, int64_t tp,
                                        Notes& notes);

/// Cuts the padded tensors and their optimizer state, or extends them with zeros as Megatron's own loader does.
void set_vocabulary_rows(Checkpoint& checkpoint, int64_t rows, Catalog& catalog);

}  // namespace reshard::megatron
