#include <optional>

#include "base/tensor_matrix.hpp"
#include "ops/conv/bias_gradient.hpp"
#include "ops/conv/operator.hpp"
#include "ops/conv/weight_gradient.hpp"
#include "ops/preactivation_gradient.hpp"
#include "runtime/trace.hpp"

namespace treadle {

TeamNeeds Conv::Operator::backward_needs_bound(const Extents& extents, int workers) const {
  TeamNeeds needs = to_input.needs_bound(extents.reversed(), workers);
  needs.include(
      BiasGradient(*gathering().kernels, extents.output, spec.out_channels, workers).needs());
  for (const bool in_place : {false, true}) {
    needs.include(WeightGradient(gathering(), {gathering(), spec.algorithm, spec.winograd},
                                 spec.transposed ? extents.reversed() : extents, in_place, workers)
                      .needs());
  }
  return needs;
}

void Conv::backward(const Gradients& tensors, const Context& context) const {
  const Trace trace;
  const Operator& op = *operator_;
  check_has_backward(op.spec.quantize, op.spec.weight_type);
  const ConvSpec& spec = op.spec;
  const GradientArguments given(tensors);
  const Argument& sized = given.input.given ? given.input : given.input_gradient;
  check_tensor(given.output_gradient);
  const Dims& output_shape = given.output_gradient.shape;
  if (sized.given) {
    check_tensor(given.output_gradient, op.output_shape(sized.name, sized.shape));
  } else if (output_shape.rank() != spec.kernel.rank() + 2 ||
             output_shape[1] != spec.out_channels) {
    fail("output_gradient has shape ", output_shape, ", expected a batch, ", spec.out_channels,
         " channels and ", spec.kernel.rank(), " spatial axes");
  }
  given.check(sized.shape, op.weight_shape(), spec.out_channels, spec.weight_type, spec.activation);

  const int workers = worker_count(context);
  const Extents extents{pixel_sizes(sized.shape), pixel_sizes(output_shape)};
  const Source gradient{Image::of(given.output_gradient), Image::of(given.preactivation),
                        spec.activation};
  const Filter filter(op.to_input.correlation(), given.weight);
  const Correlator::Call to_input(op.to_input, extents.reversed(), gradient,
                                  {Image::of(given.input_gradient)}, {.filter = &filter}, workers);
  TeamNeeds needs = to_input.needs();

  const Correlation& gathering = op.gathering();
  const Source input{Image::of(given.input)};
  const Source& gathered = spec.transposed ? gradient : input;
  const Filter weight_gradient(gathering, given.weight_gradient);
  std::optional<WeightGradient> to_weight;
  if (weight_gradient) {
    needs.include(to_weight
                      .emplace(gathering, Candidates(gathering, spec.algorithm, spec.winograd),
                               spec.transposed ? extents.reversed() : extents,
                               Depthwise::can_add_gradient_in_place(gathering, gathered), workers)
                      .needs());
  }
  const Matrix bias_gradient = as_rows(given.bias_gradient);
  const Image residual_gradient = Image::of(given.residual_gradient);
  const BiasGradient to_bias(*gathering.kernels, extents.output, spec.out_channels, workers);
  if (bias_gradient || residual_gradient) needs.include(to_bias.needs());

  run_team(context, needs, [&](Worker& worker) {
    to_input.run(worker);
    if (to_weight) {
      to_weight->run(worker, gathered, spec.transposed ? input : gradient, weight_gradient,
                     tensors.accumulate);
    }
    to_bias.run(worker, gradient, bias_gradient, tensors.accumulate, residual_gradient);
  });
  trace.finish("conv backward", "kernel=", to_input.kernel(), " algorithm=", to_input.algorithm(),
               " weight_algorithm=", to_weight ? to_weight->algorithm() : "none",
               " weight_kernel=", to_weight ? to_weight->kernel() : "none", " input=", sized.shape,
               " output=", output_shape, " taps=", spec.kernel, " groups=", spec.groups,
               " math=", spec.math, " tripped=", to_input.tripped(),
               " weight_tripped=", to_weight ? to_weight->tripped() : 0,
               " workers=", needs.workers);
}

}  // namespace treadle
