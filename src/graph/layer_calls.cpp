#include "graph/layer_calls.hpp"

#include <algorithm>
#include <utility>

#include "base/tensor_matrix.hpp"
#include "graph/rnn_operands.hpp"
#include "ops/conv/operator.hpp"
#include "ops/internals.hpp"
#include "ops/linear/operator.hpp"
#include "runtime/cpu.hpp"

namespace treadle::graph {
namespace {

template <class Layer>
std::byte* payload(const Layer& layer, const Packed& packed, const Operands& operands) {
  return packed ? Internals::of(layer).frame.open(operands.arguments.packed[*packed]) : nullptr;
}

Product weights_of(const LinearOp& op, const Argument& weight, const Argument& bias,
                   const Operands& operands) {
  if (op.packed) {
    const auto& linear = std::get<Linear>(operands.graph.recipes[*op.packed].layer);
    return Internals::of(linear).layer.product(payload(linear, op.packed, operands));
  }
  check_tensor(weight, {weight.shape[0], weight.shape[1]});
  check_optional(bias, {weight.shape[0]});
  return plain_product(op.math, weight.shape[1], weight.shape[0], as_rows(weight), as_rows(bias));
}

/// Throws unless the layer whose input gradient `spec` computes turns `output` into `input`.
void check_gradient_shape(const ConvSpec& spec, const Dims& input, const Dims& output) {
  const int rank = spec.kernel.rank() + 2;
  bool fits = input.rank() == rank && output.rank() == rank && input[0] == output[0] &&
              input[1] == spec.in_channels && output[1] == spec.out_channels;
  for (int axis = 0; fits && axis < spec.kernel.rank(); ++axis) {
    const Index reach = (spec.kernel[axis] - 1) * spec.dilation[axis] + 1;
    const Index fine = (spec.transposed ? output : input)[axis + 2];
    const Index coarse = (spec.transposed ? input : output)[axis + 2];
    const Index slack = fine + spec.padding[axis] + spec.padding_end[axis] - reach;
    fits = coarse > 0 && (coarse - 1) * spec.stride[axis] <= slack;
  }
  if (!fits) fail("output_gradient has shape ", input, ", expected that of an input of ", output);
}

/// The weight, once all the tensors have been checked.
Argument checked_weight(const ConvOp& op, const Conv& conv, const Operands& operands) {
  const Argument weight("weight", operands.input(slot::weight));
  if (!op.packed)
    Internals::of(conv).check_weights({operands.input(slot::weight), operands.input(slot::bias)});
  const Dims& input = operands.input(slot::input).shape;
  const Dims shape = op.is_gradient ? operands.outputs[0].shape : conv.output_shape(input);
  if (op.is_gradient) check_gradient_shape(op.spec, input, shape);
  check_tensor({"output", operands.outputs[0]}, shape);
  check_optional({"residual", operands.input(slot::residual)}, shape);
  return weight;
}

Argument checked_weight_gradient(const Conv& conv, const Operands& operands) {
  const Argument gradient("weight_gradient", operands.outputs[0]);
  check_tensor({"output_gradient", operands.input(0)}, conv.output_shape(operands.input(1).shape));
  check_tensor(gradient, Internals::of(conv).weight_shape());
  return gradient;
}

}  // namespace

Product product_of(const LinearOp& op, std::size_t part, const Operands& operands) {
  const auto argument = [&](std::string_view name, std::size_t place) {
    return Argument(name, operands.input(part * slot::count + place));
  };
  const Argument input = argument("input", slot::input);
  const Argument residual = argument("residual", slot::residual);
  const Argument output("output", operands.outputs[std::min(part, operands.outputs.size() - 1)]);
  Product product =
      weights_of(op, argument("weight", slot::weight), argument("bias", slot::bias), operands);
  const Index rows = input.shape[0];
  product.has_rounded_rows = is_integer(input.type);
  if (!product.has_rounded_rows) check_tensor(input, {rows, product.depth});
  if (!is_integer(output.type)) check_tensor(output, {rows, product.columns});
  check_optional(residual, {rows, product.columns});
  product.residual = as_rows(residual);
  product.activation = op.activation;
  product.differentiates = op.differentiates;
  return applied(product, rows, as_rows(input), as_rows(output));
}

LinearCall::LinearCall(std::span<const LinearOp> parts, const Operands& operands) {
  parts_.reserve(parts.size());
  for (const LinearOp& op : parts) {
    Product product = product_of(op, parts_.size(), operands);
    if (parts.size() == 1) {
      const ConstTensorView view = op.differentiates ? operands.input(slot::preactivation)
                                                     : ConstTensorView(operands.output(1));
      const Argument preactivation("preactivation", view);
      check_optional(preactivation, {product.rows, product.columns});
      product.preactivation = as_rows(preactivation);
    }
    const ProductPlan plan =
        plan_product(active_kernels(), product, operands.workers, std::ssize(parts));
    parts_.push_back({product, plan});
    tiles_ += plan.tiles();
    needs_.include(plan.needs);
  }
}

void LinearCall::run(Worker& worker) const {
  if (parts_.size() == 1) {
    run_product(worker, parts_[0].product, parts_[0].plan, worker.shared_scratch());
    return;
  }
  const Index last = worker.own_stripe(tiles_).end - 1;
  worker.phase(tiles_, [&](Index number) {
    Index tile = number;
    const Part& part = part_of(tile);
    PrefetchRange then = number == last ? worker.upcoming : PrefetchRange{};
    if (number != last && tile + 1 == part.plan.tiles() && &part != &parts_.back()) {
      then = treadle::first_weights((&part + 1)->product, (&part + 1)->plan, 0);
    }
    run_product_tile(part.product, part.plan, tile, worker.own_scratch(), then);
  });
}

const LinearCall::Part& LinearCall::part_of(Index& tile) const {
  // Such tiles are too few to be stolen, and differ in size. So each stripe gets some of each part.
  const auto takes_turns = [&](const Part& each) {
    return each.plan.streams_weights(each.product.rows) &&
           each.plan.tiles() == parts_[0].plan.tiles();
  };
  if (std::ranges::all_of(parts_, takes_turns)) {
    const Index count = std::ssize(parts_);
    return parts_[std::exchange(tile, tile / count) % count];
  }
  const Part* part = parts_.data();
  for (; part != &parts_.back() && tile >= part->plan.tiles(); ++part) tile -= part->plan.tiles();
  return *part;
}

PrefetchRange LinearCall::first_weights(const Worker& worker) const {
  Index tile = worker.own_stripe(tiles_).begin;
  const Part& part = part_of(tile);
  return treadle::first_weights(part.product, part.plan, tile);
}

ConvCall::ConvCall(const ConvOp& op, const Conv& conv, const Operands& operands)
    : filter_(Internals::of(conv).to_output.correlation(), checked_weight(op, conv, operands)),
      call_(
          Internals::of(conv).to_output,
          {pixel_sizes(operands.input(slot::input).shape), pixel_sizes(operands.outputs[0].shape)},
          {Image::of({"input", operands.input(slot::input)})},
          {.output = Image::of({"output", operands.outputs[0]}),
           .residual = Image::of({"residual", operands.input(slot::residual)}),
           .activation = op.spec.activation},
          {payload(conv, op.packed, operands), op.packed ? nullptr : &filter_,
           as_rows({"bias", operands.input(slot::bias)})},
          operands.workers) {}

SeparableCall::SeparableCall(const SeparableConvs& op, const Operands& operands) {
  std::array<ConstTensorView, slot::count> inputs{operands.input(slot::input)};
  for (std::size_t part = 0; part < op.parts.size(); ++part) {
    const std::size_t from_last = op.parts.size() - 1 - part;
    if (from_last == 0) inputs[slot::residual] = operands.input(slot::residual);
    const ConvOp& conv = op.parts[part];
    calls_[calls_.size() - 1 - from_last].emplace(
        conv, std::get<Conv>(operands.graph.recipes[conv.packed.value()].layer),
        Operands{inputs, operands.outputs.subspan(from_last, 1), operands.graph, operands.arguments,
                 operands.sizes, operands.layer, operands.workers});
    inputs[slot::input] = operands.outputs[from_last];
  }
  if (auto bands = Bands::plan(calls_[0] ? &calls_[0]->plan() : nullptr, calls_[1].value().plan(),
                               calls_[2].value().plan(), operands.workers)) {
    bands_.emplace(*bands);
  }
}

TeamNeeds SeparableCall::needs() const {
  if (bands_) return bands_->needs();
  TeamNeeds needs;
  for (const auto& call : calls_) {
    if (call) needs.include(call->needs());
  }
  return needs;
}

void SeparableCall::run(Worker& worker) const {
  if (bands_) return bands_->run(worker);
  const ConvCall& project = calls_[2].value();
  const PrefetchRange later = std::exchange(worker.upcoming, project.first_weights(worker));
  if (calls_[0]) calls_[0]->run(worker);
  calls_[1].value().run(worker);
  worker.upcoming = later;
  project.run(worker);
}

ConvWeightGradientCall::ConvWeightGradientCall(const Conv& conv, const Operands& operands)
    : gathered_{Image::of({"input", operands.input(conv.spec().transposed ? 0 : 1)})},
      scattered_{Image::of({"output_gradient", operands.input(conv.spec().transposed ? 1 : 0)})},
      gradient_(Internals::of(conv).gathering(), checked_weight_gradient(conv, operands)),
      call_(Internals::of(conv).gathering(),
            {Internals::of(conv).gathering(), conv.spec().algorithm, conv.spec().winograd},
            {pixel_sizes(operands.input(conv.spec().transposed ? 0 : 1).shape),
             pixel_sizes(operands.input(conv.spec().transposed ? 1 : 0).shape)},
            Depthwise::can_add_gradient_in_place(Internals::of(conv).gathering(), gathered_),
            operands.workers) {}

RnnCall::RnnCall(const RnnOp& op, const Rnn& rnn, const Operands& operands)
    : weights_(op.packed ? std::vector<RnnWeights>()
                         : rnn_weights(operands.inputs.subspan(first_rnn_weight))),
      extras_{.initial_hidden = operands.input(1),
              .initial_cell = operands.input(2),
              .final_hidden = operands.output(1),
              .final_cell = operands.output(2)},
      call_(Internals::of(rnn), {"input", operands.input(0)}, payload(rnn, op.packed, operands),
            weights_, {"output", operands.outputs[0]}, extras_, operands.workers),
      tables_(Schedule::table_bytes(call_.batch.size) / sizeof(Index)) {}

}  // namespace treadle::graph
