// Runs a chain over matrices, a block at a time. A block is a piece of one long row, or several
// short rows laid end to end, so that every instruction is one flat loop. Its registers are on the
// stack, and together fit in L1.
#pragma once

#include <span>

#include "kernels/kernels.hpp"
#include "ops/elementwise/seeded_mask.hpp"
#include "ops/elementwise/spec.hpp"

namespace treadle {

class Interpreter {
 public:
  /// `transposes` asks for blocks of many rows.
  Interpreter(std::span<const Instruction> instructions, int inputs, bool transposes,
              const SeededMask* mask = nullptr);

  /// The output's matrix follows those of the inputs.
  void run(Index rows, Index columns, const Matrix* matrices);

 private:
  static constexpr Index memory_floats = 6 * kib;

  struct Block {
    Index rows;
    Index columns;

    Index count() const { return rows * columns; }
    /// As one row, if the matrix has no gaps between its rows.
    Block merged_in(const Matrix& matrix) const {
      return matrix.row_stride == columns * matrix.column_stride ? Block{1, count()} : *this;
    }
    /// Whether the matrix holds it just as a register would.
    bool is_flat_in(const Matrix& matrix) const {
      return matrix.has_f32_rows() && merged_in(matrix).rows == 1;
    }
  };

  float* memory_of(int number) { return memory_ + number * capacity_; }

  Block largest_block(Index rows, Index columns) const;
  /// Of a register that has one value for the whole block.
  Operand repeat(int number, const Matrix& value);
  Operand read(int number, Block block, const Matrix& input);
  /// Fills the register with a block of any type.
  float* widen(int number, Block block, const Matrix& source);
  /// The operand itself, or its one value spread over the register.
  Matrix as_row(int number, Index count, const Operand& operand);
  void execute(int number, const Application& application, const Activation& activation);
  void compute(Block block, const Matrix& output);

  const KernelTable& kernels_;
  std::span<const Instruction> instructions_;
  const SeededMask* mask_;
  int inputs_;
  bool transposes_;
  Index capacity_;  ///< Of one register.
  Operand registers_[ChainSpec::max_inputs + ChainSpec::max_instructions];
  alignas(cache_line_bytes) float memory_[memory_floats];
};

}  // namespace treadle
