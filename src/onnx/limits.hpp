// What a file may ask for. docs/onnx.md states these.
#pragma once

#include "treadle/tensor.hpp"

namespace treadle::onnx {

inline constexpr Index oldest_opset = 7;
inline constexpr Index newest_opset = 29;

/// Of graphs in graphs, and of functions that call functions.
inline constexpr int most_nesting = 64;
/// With every call of a function inlined.
inline constexpr Index most_nodes = 1'000'000;
/// Of names and attributes, likewise. Tensors do not count, since all calls share them.
inline constexpr Index most_inlined_bytes = Index{1} << 29;
/// Of a tensor whose values decide a shape.
inline constexpr Index most_deciding_values = 4096;

}  // namespace treadle::onnx
