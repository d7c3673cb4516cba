/// Slicing, joining and turning finished tensors. These rewrite pieces, and move no data. Replicas are left behind.
#pragma once

#include <span>

#include "model/tensor.hpp"

namespace reshard {

/// `count` positions along `axis`, from `first` on, `step` apart.
[[nodiscard]] Tensor slice(const Tensor& tensor, size_t axis, int64_t first, int64_t count, int64_t step = 1);

/// Named as the first. Throws unless the parts agree in dtype and in all other axes.
[[nodiscard]] Tensor concatenate(std::span<const Tensor> parts, size_t axis);

/// Cuts each part into `groups` equal runs, and joins the first runs of all, then the second, and so on.
[[nodiscard]] Tensor interleave(std::span<const Tensor> parts, size_t axis, int64_t groups);

/// The tensor at `index` along an axis, which it then lacks.
[[nodiscard]] Tensor element(const Tensor& tensor, int64_t index, size_t axis = 0);
/// Joins tensors of one shape along a new axis.
[[nodiscard]] Tensor stack_along(std::span<const Tensor> parts, size_t axis);

/// Cut, or extended with zeros, to that length.
[[nodiscard]] Tensor with_length(const Tensor& tensor, size_t axis, int64_t length, Catalog& catalog);
/// The same elements in row-major order. `shape` must have as many.
[[nodiscard]] Tensor with_shape(const Tensor& tensor, const Dims& shape);

/// Axis i of the result is the tensor's axis `order[i]`. Throws if the tensor has another number of axes.
[[nodiscard]] Tensor permute_axes(const Tensor& tensor, const Dims& order);

/// Rotary embeddings turn pairs of rows. Within each head, these move the pairs (0, 1), (2, 3), ... to
/// (0, d/2), (1, d/2 + 1), ..., and back.
[[nodiscard]] Tensor pairs_to_halves(const Tensor& tensor, int64_t heads);
[[nodiscard]] Tensor halves_to_pairs(const Tensor& tensor, int64_t heads);

/// The elements of a 1-D tensor from `first` on, as one of `shape`.
[[nodiscard]] Tensor unflatten(const Tensor& flat, int64_t first, const Dims& shape);

}  // namespace reshard
