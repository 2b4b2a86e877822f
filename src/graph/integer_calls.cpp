#include "graph/integer_calls.hpp"

#include "base/tensor_matrix.hpp"
#include "ops/conv/operator.hpp"
#include "ops/internals.hpp"
#include "ops/linear/operator.hpp"
#include "runtime/cpu.hpp"

namespace treadle::graph {
namespace {

LateQuantization input_quantization(const IntegerLayer& op, const Operands& operands) {
  check_bytes({"input", operands.input(slot::input)});
  return {op.input, operands.input(slot::input).type, operands.input(slot::input_scale),
          operands.input(slot::input_zero_point)};
}

void check_results(const Operands& operands, const Dims& shape) {
  check_tensor({"output", operands.outputs[0]}, shape, operands.outputs[0].type);
  check_optional({"residual", operands.input(slot::residual)}, shape);
}

Product checked_product_of(const IntegerLinearOp& op, const Operands& operands) {
  if (!op.packed) fail("an integer product has plain weights, expected packed ones");
  const auto& linear = Internals::of(std::get<Linear>(operands.graph.recipes[*op.packed].layer));
  Product product = linear.layer.product(linear.frame.open(operands.arguments.packed[*op.packed]));
  const Argument input("input", operands.input(slot::input));
  const Index rows = input.shape[0];
  check_tensor(input, {rows, product.depth}, input.type);
  check_results(operands, {rows, product.columns});
  product.residual = as_rows({"residual", operands.input(slot::residual)});
  product.activation = op.activation;
  product.output_quantization = op.output;
  return applied(product, rows, as_rows(input), as_rows({"output", operands.outputs[0]}));
}

}  // namespace

Conv conv_of(const IntegerConvOp& op) {
  ConvSpec spec = op.spec;
  spec.weight_type = DataType::s8;
  spec.reduced_range = op.reduced_range;
  return Conv(spec);
}

IntegerLinearCall::IntegerLinearCall(const IntegerLinearOp& op, const Operands& operands)
    : of_input_(input_quantization(op, operands)),
      product_(checked_product_of(op, operands)),
      plan_(plan_product(active_kernels(), product_, operands.workers)) {}

PrefetchRange IntegerLinearCall::first_weights(const Worker& worker) const {
  return treadle::first_weights(product_, plan_, worker.own_stripe(plan_.tiles()).begin);
}

void IntegerLinearCall::run(Worker& worker) const {
  const Index last = worker.own_stripe(plan_.tiles()).end - 1;
  worker.phase(plan_.tiles(), [&](Index tile) {
    Product product = product_;
    product.a_quantization = of_input_.read();
    run_product_tile(product, plan_, tile, worker.own_scratch(),
                     tile == last ? worker.upcoming : PrefetchRange{});
  });
}

IntegerConvCall::IntegerConvCall(const IntegerConvOp& op, const Operands& operands)
    : conv_(op.packed ? std::get<Conv>(operands.graph.recipes[*op.packed].layer) : conv_of(op)),
      of_input_(input_quantization(op, operands)),
      call_(
          Internals::of(conv_).to_output,
          {pixel_sizes(operands.input(slot::input).shape), pixel_sizes(operands.outputs[0].shape)},
          {.image = Image::of({"input", operands.input(slot::input)}), .quantization = op.input},
          {.output = Image::of({"output", operands.outputs[0]}),
           .residual = Image::of({"residual", operands.input(slot::residual)}),
           .activation = op.activation,
           .quantization = op.output},
          checked_weights(op, operands), operands.workers) {}

CallWeights IntegerConvCall::checked_weights(const IntegerConvOp& op, const Operands& operands) {
  const auto& conv = Internals::of(conv_);
  check_results(operands, conv_.output_shape(operands.input(slot::input).shape));
  if (op.packed) return {conv.frame.open(operands.arguments.packed[*op.packed])};
  const Weights plain{operands.input(slot::weight), operands.input(slot::bias),
                      operands.input(slot::weight_scales),
                      operands.input(slot::weight_zero_points)};
  const GivenScales scales = conv.check_weights(plain);
  filter_.emplace(conv.to_output.correlation(), Argument("weight", operands.input(slot::weight)));
  return {nullptr, &*filter_, as_rows({"bias", plain.bias}), scales};
}

void IntegerConvCall::run(Worker& worker) const {
  if (of_input_.is_fixed()) return call_.run(worker);
  worker.phase(1, [&](Index) {
    const Quantization quantization = of_input_.read();
    scale_ = quantization.scale;
    zero_point_ = quantization.zero_point;
  });
  call_.run(worker, {scale_, zero_point_});
}

}  // namespace treadle::graph
