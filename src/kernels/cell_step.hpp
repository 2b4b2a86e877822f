// The contracts of the recurrent kernels: what follows the products of one time step.
#pragma once

#include <cstdint>

#include "base/matrix.hpp"
#include "treadle/options.hpp"

namespace treadle {

/// Packed recurrent weights interleave their gates in blocks of this many units, on every ISA.
inline constexpr Index gate_block = 16;

/// A block of rows x units. Every matrix has f32 rows and starts at the block's corner. Those with
/// several gates hold them `gate_stride` apart.
///
/// A step saves, as gates: LSTM i, f, g, o and the previous cell state; GRU r, z, n and the hidden
/// sum of n; the others their output.
struct CellStep {
  Cell cell;
  Index rows;
  Index units;
  Index gate_stride;
  Matrix input_sums;
  Matrix hidden_sums;
  bool hidden_interleaved;  ///< Then the block starts on a `gate_block`.
  Matrix previous_hidden;   ///< Read by the GRU.
  Matrix cell_state;        ///< Updated by the LSTM.
  Matrix hidden;
  Matrix saved;  ///< Optional.
};

/// The same step, backwards.
struct CellGradient {
  Cell cell;
  Index rows;
  Index units;
  Index gate_stride;
  Matrix saved;
  Matrix previous_hidden;
  Matrix hidden_gradient;
  /// Updated: what reaches the previous step without passing a product. For the LSTM that is the
  /// gradient of the cell state, and for the GRU a part of the hidden state's.
  Matrix carry;
  Matrix input_sums_gradient;
  Matrix hidden_sums_gradient;  ///< Written by the GRU. In the others it is the same.
};

/// Value i becomes 0 if a hash of (key, i) falls below the threshold, and is scaled if not.
struct Dropout {
  float* values;
  Index count;
  std::uint64_t key;
  std::uint32_t threshold;
  float scale;
};

}  // namespace treadle
