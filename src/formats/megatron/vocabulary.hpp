/// Megatron pads the vocabulary to a multiple of `make_vocab_size_divisible_by` times the tensor-parallel size.
#pragma once

#include "formats/megatron/args.hpp"

namespace reshard::megatron {

/// The rows that a job of the tensor-parallel size `tp` will have, where the job of `args` had `rows`.
[[nodiscard]] int64_t padded_vocabulary(const Args& args, int64_t rows, std::optional<int64_t> vocabulary, int64_t tp,
                                        Notes& notes);

}  // namespace reshard::megatron
