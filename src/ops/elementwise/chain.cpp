#include "ops/elementwise/chain.hpp"

#include "ops/elementwise/interpreter.hpp"

namespace treadle {
namespace {

void check_chain(std::span<const Instruction> instructions, Index inputs) {
  if (inputs > ChainSpec::max_inputs) {
    fail("the chain has ", inputs, " inputs, expected at most ", ChainSpec::max_inputs);
  }
  if (instructions.empty() || instructions.size() > ChainSpec::max_instructions) {
    fail("the chain has ", instructions.size(), " instructions, expected 1 to ",
         ChainSpec::max_instructions);
  }
  for (Index i = 0; i < std::ssize(instructions); ++i) {
    const Instruction& instruction = instructions[i];
    if (instruction.function > Function::select) {
      fail("instruction ", i, " has function number ", static_cast<int>(instruction.function),
           ", expected a Function");
    }
    if (has_activation(instruction.function)) {
      check_option("activation", instruction.activation);
    }
    for (int place = 0; place < argument_count(instruction.function); ++place) {
      const int number = instruction.arguments[place];
      if (number >= inputs + i) {
        fail("instruction ", i, " reads register ", number, ", expected one of the ", inputs + i,
             " before it");
      }
    }
  }
}

void check_broadcasts(const ConstTensorView& input, Index number, const Dims& shape) {
  if (input.type == DataType::boolean) {
    check_tensor({"input", input}, input.shape, input.type);
  } else {
    check_tensor({"input", input});
  }
  if (!broadcasts_to(input.shape, shape)) {
    fail("input ", number, " has shape ", input.shape, ", expected one that broadcasts to ", shape);
  }
}

double cycles_per_element(const Instruction& instruction) {
  using enum Function;
  const Function function = instruction.function;
  if (function == constant) return 0;
  const bool is_costly = has_activation(function)
                             ? instruction.activation.kind > Activation::Kind::clamp
                             : function == divide || (function >= sqrt && function <= erf);
  return is_costly ? 1.5 : 0.15;
}

}  // namespace

ChainCall::ChainCall(std::span<const Instruction> instructions, const SeededMask* mask,
                     std::span<const ConstTensorView> inputs, const TensorView& output, int workers)
    : instructions_(instructions), mask_(mask), inputs_(static_cast<int>(inputs.size())) {
  check_chain(instructions_, std::ssize(inputs));
  check_tensor({"output", output});
  for (int i = 0; i < inputs_; ++i) {
    if (mask == nullptr || inputs[i].type != SeededMask::type)
      check_broadcasts(inputs[i], i, output.shape);
  }
  loops_ = Loops(inputs, output);
  double cycles = Tiling::cycles_per_access * (inputs_ + 1) + (mask != nullptr ? 1 : 0);
  for (const Instruction& instruction : instructions_) cycles += cycles_per_element(instruction);
  tiling_ = Tiling(cycles * static_cast<double>(loops_.elements()), workers);
}

void ChainCall::run(Worker& worker) const {
  worker.phase(tiling_.tiles, [&](Index tile) {
    Interpreter interpreter(instructions_, inputs_, loops_.transposes(), mask_);
    loops_.for_each_matrix(tile, tiling_.tiles,
                           [&](Index rows, Index columns, const Matrix* matrices) {
                             interpreter.run(rows, columns, matrices);
                           });
  });
}

}  // namespace treadle
