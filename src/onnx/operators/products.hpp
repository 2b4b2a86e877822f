#pragma once

#include "onnx/operators.hpp"

namespace treadle::onnx {

/// As in NumPy, plus a bias that broadcasts to the result. A constant matrix on the right is
/// packed.
Expr matmul(const Call& c, const Expr& left, const Expr& right, const Expr& bias = {});

}  // namespace treadle::onnx
