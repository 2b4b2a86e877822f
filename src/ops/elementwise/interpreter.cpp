#include "ops/elementwise/interpreter.hpp"

#include <algorithm>

#include "ops/copy_block.hpp"
#include "ops/epilogue.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

constexpr Index line_floats = cache_line_bytes / 4;

/// Repeats each row's one value along it, for rows of at most `Width`. Stores of that constant
/// width run on into the next rows, which is quicker than cutting them short.
template <Index Width>
void spread_rows(Index rows, Index columns, const Matrix& source, float* target) {
  const float* value = source.floats();
  const Index stride = source.row_stride;
  const float* end = target + rows * columns;
  Index row = 0;
  for (; end - target >= Width; ++row, target += columns) {
    std::fill_n(target, Width, float{value[row * stride]});
  }
  for (; row < rows; ++row, target += columns) std::fill_n(target, columns, value[row * stride]);
}

}  // namespace

Interpreter::Interpreter(std::span<const Instruction> instructions, int inputs, bool transposes,
                         const SeededMask* mask)
    : kernels_(active_kernels()),
      instructions_(instructions),
      mask_(mask),
      inputs_(inputs),
      transposes_(transposes),
      capacity_(round_down(memory_floats / (inputs + std::ssize(instructions)), line_floats)) {
  int number = inputs;
  for (const Instruction& instruction : instructions) {
    if (instruction.function == Function::constant) {
      registers_[number] = repeat(number, f32_rows(&instruction.constant, 0));
    }
    ++number;
  }
}

void Interpreter::run(Index rows, Index columns, const Matrix* matrices) {
  const Block largest = largest_block(rows, columns);
  for (Index row = 0; row < rows; row += largest.rows) {
    for (Index column = 0; column < columns; column += largest.columns) {
      const Block block{smaller(largest.rows, rows - row),
                        smaller(largest.columns, columns - column)};
      for (int i = 0; i < inputs_; ++i) {
        // An input whose rows are all alike is still there from the first block.
        if (row > 0 && matrices[i].row_stride == 0 && largest.columns == columns) continue;
        registers_[i] = read(i, block, matrices[i].from(row, column));
      }
      compute(block, matrices[inputs_].from(row, column));
    }
  }
}

Interpreter::Block Interpreter::largest_block(Index rows, Index columns) const {
  // From this length on, reading a row in place saves more than starting each instruction costs.
  constexpr Index long_row = 512;
  const Index least_rows = transposes_ ? smaller(rows, line_floats) : 1;
  const Index room = capacity_ / least_rows;
  if (columns > room)
    return {least_rows, room > line_floats ? round_down(room, line_floats) : room};
  if (columns >= long_row) return {least_rows, columns};
  const Index fitting = capacity_ / columns;
  return {fitting > line_floats ? round_down(fitting, line_floats) : fitting, columns};
}

Operand Interpreter::repeat(int number, const Matrix& value) {
  return {widen(number, {1, kernels_.lanes}, {value.data, value.type, 0, 0}), 0};
}

float* Interpreter::widen(int number, Block block, const Matrix& source) {
  const Conversion work{block.rows, block.columns, source,
                        f32_rows(memory_of(number), block.columns)};
  (source.type == DataType::boolean ? kernels_.widen_booleans
                                    : kernels_.of(DataType::f32).convert)(work);
  return memory_of(number);
}

Operand Interpreter::read(int number, Block block, const Matrix& input) {
  if (block.is_flat_in(input)) return {input.floats(), 1};
  if (mask_ != nullptr && input.type == SeededMask::type) {
    kernels_.dropout_factors(mask_->factors(block.rows, block.columns, input, memory_of(number)));
    return {memory_of(number), 1};
  }
  if (input.column_stride == 0 && (block.rows == 1 || input.row_stride == 0)) {
    return repeat(number, input);
  }
  if (input.column_stride == 0 && input.type == DataType::f32 && block.columns <= 8) {
    (block.columns <= 4 ? spread_rows<4> : spread_rows<8>)(block.rows, block.columns, input,
                                                           memory_of(number));
    return {memory_of(number), 1};
  }
  return {widen(number, block.merged_in(input), input), 1};
}

Matrix Interpreter::as_row(int number, Index count, const Operand& operand) {
  if (operand.step != 0 || count <= kernels_.lanes) return f32_rows(operand.data, 0);
  return f32_rows(widen(number, {1, count}, {as_bytes(operand.data), DataType::f32, 0, 0}), 0);
}

void Interpreter::execute(int number, const Application& application,
                          const Activation& activation) {
  if (!has_activation(application.function)) return kernels_.apply(application);
  if (application.function == Function::activation_gradient) {
    // At most one of the two needs the register.
    const auto row = [&](int place) {
      return as_row(number, application.count, application.arguments[place]);
    };
    return kernels_.activation_gradient(
        {1, application.count, row(0), row(1), f32_rows(application.result, 0), activation});
  }
  finish(kernels_, {.rows = 1,
                    .columns = application.count,
                    .values = f32_rows(application.arguments[0].data, 0),
                    .output = f32_rows(application.result, 0),
                    .activation = activation});
}

void Interpreter::compute(Block block, const Matrix& output) {
  const int last = inputs_ + static_cast<int>(instructions_.size()) - 1;
  for (int number = inputs_; number <= last; ++number) {
    const Instruction& instruction = instructions_[number - inputs_];
    if (instruction.function == Function::constant) continue;
    if (instruction.function == Function::copy) {
      registers_[number] = registers_[instruction.arguments[0]];
      continue;
    }
    Application application{instruction.function, block.count(), {}, memory_of(number)};
    Index step = 0;
    for (int i = 0; i < argument_count(instruction.function); ++i) {
      application.arguments[i] = registers_[instruction.arguments[i]];
      step |= application.arguments[i].step;
    }
    if (step == 0) {
      application.count = kernels_.lanes;
    } else if (number == last && block.is_flat_in(output)) {
      application.result = output.floats();
    }
    execute(number, application, instruction.activation);
    registers_[number] = {application.result, step};
  }
  const Operand result = registers_[last];
  if (result.data == output.floats() && block.is_flat_in(output)) return;
  block = block.merged_in(output);
  copy_block(kernels_, block.rows, block.columns,
             {as_bytes(result.data), DataType::f32, block.columns * result.step, result.step},
             output);
}

}  // namespace treadle
