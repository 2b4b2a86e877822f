#pragma once

#include <vector>

#include "kernels/instruction.hpp"

namespace treadle {

/// Elementwise instructions that run in one pass over memory. The inputs broadcast to the output's
/// shape as in NumPy, and the output is the result of the last instruction. Inputs are floats or
/// booleans, which count as 0 and 1.
struct ChainSpec {
  static constexpr int max_inputs = 8;
  static constexpr int max_instructions = 24;

  std::vector<Instruction> instructions;

  bool operator==(const ChainSpec&) const = default;
};

}  // namespace treadle
