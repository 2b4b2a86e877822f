// The operations that only training has. As in operations.hpp, each comment lists a node's inputs.
// Outputs after the first are computed only if something reads them.
#pragma once

#include "treadle/attention.hpp"
#include "treadle/conv.hpp"
#include "treadle/embedding.hpp"
#include "treadle/norm.hpp"
#include "treadle/pool.hpp"
#include "treadle/softmax.hpp"

namespace treadle::graph {

/// input, weight?, bias?, residual?, running mean?, running variance?
///
/// Its outputs are the result, the mean, the inverse deviation, and the new running statistics.
struct TrainingNorm {
  NormSpec spec;
};

/// output gradient, input, weight?, bias?, mean, inverse deviation, preactivation?
///
/// Its outputs are the gradients of the input, the weight, the bias and the residual.
struct NormGradient {
  enum Input : std::uint8_t {
    incoming,
    input,
    weight,
    bias,
    mean,
    inverse_deviation,
    preactivation
  };

  NormSpec spec;
};

/// query, key, value, mask?, seed?. Its second output is the log-sum-exp.
struct TrainingAttention {
  AttentionSpec spec;
};

/// output gradient, query, key, value, output, log-sum-exp, mask?, seed?
///
/// Its outputs are the gradients of the query, the key, the value and the mask.
struct AttentionGradient {
  AttentionSpec spec;
};

/// output gradient, input
struct ConvWeightGradient {
  ConvSpec spec;
};

/// output gradient, output
struct SoftmaxGradient {
  SoftmaxSpec spec;
};

/// output gradient, indices?
struct PoolGradient {
  PoolSpec spec;
};

/// output gradient [rows, features], indices [rows]
struct EmbeddingGradient {
  EmbeddingSpec spec;
};

}  // namespace treadle::graph
