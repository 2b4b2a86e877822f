// The arithmetic of layouts.
#pragma once

#include <optional>

#include "treadle/tensor.hpp"

namespace treadle::graph {

/// Dense strides for `shape`, whose axes lie in the order of those of `reference`, of the same
/// rank.
Dims strides_like(const Dims& shape, const TensorView& reference);

/// Dense strides with axis 1 innermost.
Dims channels_last_strides(const Dims& shape);

/// The strides under which a view has another shape of as many elements, if there are any.
std::optional<Dims> reshaped_strides(const TensorView& view, const Dims& shape);

/// Strides with zeros for the axes along which a view is repeated. Throws Error if it cannot be.
Dims broadcast_strides(const TensorView& view, const Dims& shape);

/// Whether they differ only on axes of size 1.
bool are_equivalent(const Dims& shape, const Dims& strides, const Dims& others);

}  // namespace treadle::graph
