/// Tensors of which several shards have saved a whole copy.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

/// Whether the stored checksums show two pieces or tensors to be equal, or to differ. Nothing if they cannot tell.
[[nodiscard]] std::optional<bool> have_equal_content(const Piece& a, const Piece& b, const Catalog& catalog);
[[nodiscard]] std::optional<bool> have_equal_content(const Tensor& a, const Tensor& b, const Catalog& catalog);
[[nodiscard]] std::optional<bool> have_equal_content(std::span<const Piece> a, std::span<const Piece> b,
                                                     const Catalog& catalog);

/// Finishes a tensor whose pieces may repeat. The pipeline decides whether those are replicas. Throws if the copies of
/// a step count differ.
void finish_with_replicas(Tensor& tensor, const Catalog& catalog);

}  // namespace reshard
