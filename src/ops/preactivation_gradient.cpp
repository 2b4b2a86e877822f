#include "ops/preactivation_gradient.hpp"

namespace treadle {
namespace {

bool is_identity(const Activation& activation) { return activation.kind == Activation::Kind::none; }

}  // namespace

GradientArguments::GradientArguments(const Gradients& tensors)
    : output_gradient("output_gradient", tensors.output_gradient),
      input("input", tensors.input),
      weight("weight", tensors.weight),
      preactivation("preactivation", tensors.preactivation),
      input_gradient("input_gradient", tensors.input_gradient),
      weight_gradient("weight_gradient", tensors.weight_gradient),
      bias_gradient("bias_gradient", tensors.bias_gradient),
      residual_gradient("residual_gradient", tensors.residual_gradient) {}

void GradientArguments::check(const Dims& input_shape, const Dims& weight_shape, Index bias_size,
                              DataType weight_type, const Activation& activation) const {
  if (input.given || weight_gradient.given) check_tensor(input, input_shape);
  if (weight.given || input_gradient.given) {
    check_tensor(weight, weight_shape);
    check_type(weight, weight_type);
  }
  if (preactivation.given || !is_identity(activation)) {
    check_tensor(preactivation, output_gradient.shape);
  }
  check_optional(input_gradient, input_shape);
  check_optional(weight_gradient, weight_shape);
  check_optional(bias_gradient, {bias_size});
  check_optional(residual_gradient, output_gradient.shape);
  check_no_overlap({input_gradient, weight_gradient, bias_gradient, residual_gradient},
                   {output_gradient, input, weight, preactivation});
}

Index PreactivationGradient::scratch_bytes(const Activation& activation, Index rows,
                                           Index columns) {
  return is_identity(activation) ? 0 : round_up(rows * columns * 4, cache_line_bytes);
}

Matrix PreactivationGradient::result(std::byte* scratch) const {
  return is_identity(activation) ? output_gradient : f32_rows(scratch, columns);
}

void PreactivationGradient::run(Worker& worker, const KernelTable& kernels,
                                std::byte* scratch) const {
  if (columns == 0 || (is_identity(activation) && !residual_gradient)) return;
  constexpr Index tile_elements = 4 * kib;
  const Index tile_rows = ceil_div(tile_elements, columns);
  worker.phase(ceil_div(rows, tile_rows), [&](Index tile) {
    const Index row = tile * tile_rows;
    const Index count = smaller(tile_rows, rows - row);
    const Matrix block = result(scratch).from(row, 0);
    if (!is_identity(activation)) {
      kernels.activation_gradient({count, columns, output_gradient.from(row, 0),
                                   preactivation.from(row, 0), block, activation});
    }
    if (residual_gradient) {
      kernels.convert({count, columns, block, residual_gradient.from(row, 0)});
    }
  });
}

}  // namespace treadle
