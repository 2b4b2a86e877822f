// Construction and packing.
#include <algorithm>

#include "base/tensor_matrix.hpp"
#include "ops/forward_arguments.hpp"
#include "ops/linear/operator.hpp"
#include "runtime/cache.hpp"
#include "runtime/cpu.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

void check_spec(const LinearSpec& spec) {
  check_size("in_features", spec.in_features);
  check_size("out_features", spec.out_features);
  checked_product(spec.out_features, spec.in_features, "weight");
  LayerTypes(spec).check();
}

std::string describe(const LinearSpec& spec) {
  return join("Linear in_features=", spec.in_features, " out_features=", spec.out_features,
              " activation=", spec.activation, " weight_type=", spec.weight_type,
              " math=", spec.math, " output_type=", spec.output_type, " quantize=", spec.quantize,
              spec.reduced_range ? " reduced" : "");
}

PackedLayer layer_for(const KernelTable& kernels, const LinearSpec& spec) {
  const Index depth = spec.in_features;
  const Index columns = spec.out_features;
  if (spec.weight_type == DataType::s8)
    return {kernels, LayerTypes(spec).given_encoding(), depth, columns};
  const ContractionKernel& tiles = kernel_for_packing(kernels, spec.math, spec.weight_type);
  const ContractionKernel& kernel =
      suits_dots(tiles, depth, columns)
          ? kernel_for_packing(kernels, spec.math, spec.weight_type, KernelForm::dots)
          : select_tiles(kernels, {.math = spec.math, .b_type = tiles.b.type}, depth, columns);
  // Only a vocabulary has so many outputs. Errors there go straight into the model's answer.
  constexpr Index least_vocabulary = 30'000;
  const Quantize narrowest = columns >= least_vocabulary ? Quantize::int8 : Quantize::int4;
  return PackedLayer(kernels, kernel, spec.math, depth, columns)
      .quantized(std::min(spec.quantize, narrowest));
}

}  // namespace

Linear::Operator::Operator(const LinearSpec& checked_spec)
    : spec(checked_spec),
      types(spec),
      kernels(active_kernels()),
      layer(layer_for(kernels, spec)),
      frame(describe(spec), layer.bytes()) {}

Linear::Operator::Operator(const LinearSpec& checked_spec, const BlockFormat& format)
    : spec(checked_spec),
      types(spec),
      kernels(active_kernels()),
      layer(kernels,
            kernels.select({.coding = Coding::block_scaled, .rounds_blocks = format.rounds_input}),
            Math::f32, spec.in_features, spec.out_features),
      frame(join(describe(spec), " blocks of ", format.depth), layer.bytes()) {}

Linear::Operator::PlainWeights Linear::Operator::read(const Weights& weights) const {
  const Argument weight("weight", weights.weight);
  check_weight(weight);
  types.check_range(weights.weight);
  const GivenScales scales = types.checked_scales(weights, spec.out_features);
  return {plain_product(spec.math, spec.in_features, spec.out_features, as_rows(weight),
                        as_rows({"bias", weights.bias})),
          scales};
}

Linear::Linear(const LinearSpec& spec) {
  check_spec(spec);
  const std::string key =
      cache_key("linear", spec.in_features, spec.out_features, spec.activation.kind,
                spec.activation.min, spec.activation.max, spec.activation.slope, spec.weight_type,
                spec.math, spec.output_type, spec.quantize, spec.reduced_range);
  operator_ = cached_operator<Operator>(key, spec);
}

const LinearSpec& Linear::spec() const { return operator_->spec; }

bool Linear::is_quantized() const { return operator_->layer.kernel().is_integer(); }

std::size_t Linear::packed_bytes() const { return operator_->frame.bytes(); }

PackedWeights Linear::pack(const ConstTensorView& weight, const ConstTensorView& bias,
                           const Context& context) const {
  return pack(Weights{weight, bias}, context);
}

PackedWeights Linear::pack_into(std::span<std::byte> memory, const ConstTensorView& weight,
                                const ConstTensorView& bias, const Context& context) const {
  return pack_into(memory, Weights{weight, bias}, context);
}

PackedWeights Linear::pack(const Weights& weights, const Context& context) const {
  operator_->check_weight({"weight", weights.weight});
  PackedWeights packed = operator_->frame.allocate();
  pack_into(writable_bytes(packed), weights, context);
  return packed;
}

PackedWeights Linear::pack_into(std::span<std::byte> memory, const Weights& weights,
                                const Context& context) const {
  const Trace trace;
  const Operator& op = *operator_;
  const Index columns = op.spec.out_features;
  const Operator::PlainWeights plain = op.read(weights);
  std::byte* payload = op.frame.begin(memory);
  check_apart(memory.first(op.frame.bytes()), weights);

  const int workers = workers_for(double(columns * op.spec.in_features), worker_count(context));
  run_team(context, {.workers = workers, .worker_bytes = op.layer.pack_scratch_bytes()},
           [&](Worker& worker) { op.layer.pack(worker, payload, plain.product, plain.scales); });
  trace.finish("linear pack", "kernel=", op.layer.kernel().name, " in=", op.spec.in_features,
               " out=", columns, " bytes=", op.frame.bytes(), " workers=", workers);
  return op.frame.seal(memory);
}

std::size_t Linear::scratch_bytes(Index rows, int workers, Pass pass) const {
  check_size("rows", rows);
  check_size("workers", workers, 1);
  checked_product(rows, spec().out_features, "output");
  const Operator& op = *operator_;
  if (pass == Pass::backward) return op.backward_needs_bound(rows, workers).scratch_bytes();
  TeamNeeds needs = op.layer.needs_bound(rows, workers);
  if (op.types.takes_integers()) needs.shared_bytes += op.layer.bytes();
  return needs.scratch_bytes();
}

}  // namespace treadle
