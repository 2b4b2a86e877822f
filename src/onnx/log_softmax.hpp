#pragma once

#include "onnx/script.hpp"

namespace treadle::onnx {

/// Turns x - Log(ReduceSum(Exp(x))) into a LogSoftmax, which keeps the digits of a result near 0.
/// It is done before the translation, whose nodes differ with the type.
void recognise_log_softmax(Script& script);

}  // namespace treadle::onnx
