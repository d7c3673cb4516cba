/// Each weight is its master, rounded. So where the places of the masters had to be worked out, a few values tell
/// whether they, and the moments that lie as they do, were looked for in the right ones.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard {

struct MasterAndWeight {
  const Tensor* master;
  const Tensor* weight;
};

enum class Sampling : std::uint8_t { each_piece_of_weights, each_record_of_masters };

/// Reads a few values of the weights, and the same of their masters. Throws, ending in `remedy`, if they differ.
void check_masters(const std::vector<MasterAndWeight>& pairs, Source& source, std::string_view remedy,
                   Sampling sampling = Sampling::each_piece_of_weights);

/// Whether the masters' places hold whole numbers of 16 bits that are not the weights.
[[nodiscard]] bool are_remainders(const std::vector<MasterAndWeight>& pairs, Source& source);

}  // namespace reshard
